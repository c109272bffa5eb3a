#pragma once

// Job's collectives, for plain values.

#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/job.hpp"

namespace lockstep {

template <class T>
std::string_view as_text(std::span<const T> values) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <class T>
std::vector<T> from_text(std::string_view text) {
  std::vector<T> values(text.size() / sizeof(T));
  text.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

/// Each rank's value, on all ranks.
template <class T>
std::vector<T> all_gather_value(Job& job, const T& value, std::string_view label) {
  std::vector<T> values;
  for (const std::string& text : job.all_gather_text(as_text(std::span(&value, 1)), label)) {
    values.push_back(from_text<T>(text).at(0));
  }
  return values;
}

/// The ranks on which `holds` is true, ascending, on all ranks.
inline std::vector<int> ranks_where(Job& job, bool holds, std::string_view label) {
  std::vector<int> ranks;
  for (int rank = 0; const char theirs : all_gather_value<char>(job, holds ? 1 : 0, label)) {
    if (theirs != 0) ranks.push_back(rank);
    ++rank;
  }
  return ranks;
}

/// The ranks that have a problem, ascending, and the first one's.
struct Trouble {
  std::vector<int> ranks;
  std::string problem;
};

/// `own` is empty if this rank has none.
inline Trouble compare_problems(Job& job, std::string_view own, std::string_view label) {
  Trouble trouble;
  for (int rank = 0; const std::string& problem : job.all_gather_text(own, label)) {
    if (trouble.ranks.empty()) trouble.problem = problem;
    if (!problem.empty()) trouble.ranks.push_back(rank);
    ++rank;
  }
  return trouble;
}

template <class T>
T broadcast_value(Job& job, T value, int root, std::string_view label) {
  static_assert(std::is_trivially_copyable_v<T>);
  job.broadcast(std::as_writable_bytes(std::span(&value, 1)), root, label);
  return value;
}

}  // namespace lockstep

#pragma once

// Loops that run element maths on short Eigen arrays. A tail is padded to a whole array and takes the same
// instructions, so an element's bits depend on neither its position nor its address.

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <numeric>

#include "core/range.hpp"

namespace lockstep {

inline constexpr std::size_t kLanes = 16;
using Lanes = Eigen::Array<float, kLanes, 1>;

/// The cost, for `ParallelLoop`, of an element that needs an exponential or the like.
inline constexpr std::size_t kTranscendentalCost = 8;

inline Lanes load_lanes(const float* source) { return Eigen::Map<const Lanes>(source); }

inline Lanes load_padded(const float* source, std::size_t count) {
  Lanes lanes = Lanes::Zero();
  std::copy_n(source, count, lanes.data());
  return lanes;
}

/// target[i] = function(sources[i]...), for i in `range`. The target may be one of the sources.
template <class Function, class... Floats>
[[gnu::flatten]] void map_lanes(Range range, float* target, const Function& function, const Floats*... sources) {
  std::size_t at = range.begin;
  for (; at + kLanes <= range.end; at += kLanes) Eigen::Map<Lanes>(target + at) = function(load_lanes(sources + at)...);
  if (const std::size_t rest = range.end - at; rest > 0) {
    const Lanes tail = function(load_padded(sources + at, rest)...);
    std::copy_n(tail.data(), rest, target + at);
  }
}

/// The sum of function(sources[i]...), for i in `range`.
template <class Function, class... Floats>
[[gnu::flatten]] float sum_lanes(Range range, const Function& function, const Floats*... sources) {
  Lanes sums = Lanes::Zero();
  std::size_t at = range.begin;
  for (; at + kLanes <= range.end; at += kLanes) sums += function(load_lanes(sources + at)...);
  if (const std::size_t rest = range.end - at; rest > 0) {
    const Lanes tail = function(load_padded(sources + at, rest)...);
    sums += load_padded(tail.data(), rest);
  }
  return sums.sum();
}

template <class Function, class... Floats>
float mean_lanes(Range range, const Function& function, const Floats*... sources) {
  return sum_lanes(range, function, sources...) / static_cast<float>(range.size());
}

/// There is at least one. A NaN may or may not be passed over.
inline float largest_of(std::span<const float> values) {
  Lanes largest = Lanes::Constant(values.front());
  std::size_t at = 0;
  for (; at + kLanes <= values.size(); at += kLanes) largest = largest.max(load_lanes(&values[at]));
  return std::accumulate(values.begin() + at, values.end(), largest.maxCoeff(),
                         [](float a, float b) { return std::max(a, b); });
}

inline constexpr auto kUnchanged = [](const Lanes& values) { return values; };

}  // namespace lockstep

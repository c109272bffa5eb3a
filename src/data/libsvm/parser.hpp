#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/memory.hpp"
#include "core/sparse_rows.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

inline constexpr std::uint64_t kMaxLibsvmIndex = (std::uint64_t{1} << 31) - 1;

struct TextPlace {
  std::uint64_t file = 0;  ///< Among those that were parsed.
  std::uint64_t line = 0;  ///< From 1, like the column; 0 for nowhere.
  std::uint64_t column = 0;

  bool exists() const { return line != 0; }
  std::string text(std::span<const std::string> files) const;
};

struct LibsvmSummary {
  std::uint64_t rows = 0;
  std::uint64_t entries = 0;
  std::uint64_t greatest_index = 0;
  TextPlace greatest;  ///< Where that index first stands.
  TextPlace zero;      ///< Where index 0 first stands.
};

/// A view of what `parse_libsvm` gave.
struct LibsvmRows {
  explicit LibsvmRows(const Buffer& parsed);

  LibsvmSummary summary;
  std::span<const std::byte> contents;    ///< The bytes of the three arrays.
  std::span<const std::uint64_t> starts;  ///< Of each row in `entries`, and then their end.
  std::span<const double> labels;
  std::span<const SparseEntry> entries;  ///< With the files' own indices, and without zeros.
};

/// The rows of all the files, in bytes that hold no pointers. Unless it `needs_labels`, a row may lack one.
Buffer parse_libsvm(std::span<const std::string> files, bool needs_labels, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

struct SparseEntry {
  std::uint32_t feature = 0;
  float value = 0;

  bool operator==(const SparseEntry&) const = default;
};

/// The features of some rows that are not zero, on the host. Within a row they ascend.
struct SparseRows {
  std::vector<SparseEntry> entries;
  std::vector<std::size_t> ends;  ///< Of each row, in `entries`.

  std::span<const SparseEntry> row(std::size_t index) const {
    const std::size_t begin = index == 0 ? 0 : ends[index - 1];
    return std::span(entries).subspan(begin, ends[index] - begin);
  }
};

}  // namespace lockstep

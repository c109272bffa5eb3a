#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// Which of a batch's equal chunks each rank computes.
struct Partition {
  std::vector<std::size_t> starts;  ///< Of each rank's run, and the last one's end.

  static Partition even(std::size_t chunks, std::size_t ranks) {
    Partition partition{{0}};
    for (std::size_t rank = 0; rank < ranks; ++rank) partition.starts.push_back(part_of({0, chunks}, rank, ranks).end);
    return partition;
  }

  std::size_t chunks() const { return starts.back(); }
  std::size_t ranks() const { return starts.size() - 1; }
  Range of(std::size_t rank) const { return {starts[rank], starts[rank + 1]}; }

  bool operator==(const Partition&) const = default;
};

/// The most chunks that --balance gives a rank. Memory is planned for that.
inline std::size_t max_balanced_chunks(std::size_t chunks, std::size_t ranks) {
  return std::min(chunks, 3 * ceil_div(chunks, ranks));
}

}  // namespace lockstep

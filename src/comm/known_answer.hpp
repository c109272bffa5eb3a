#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "comm/reduction.hpp"

namespace lockstep {

/// Inputs for an all-reduce whose result is exact in every type, in whatever order the ranks are combined.
class KnownAnswer {
 public:
  KnownAnswer(DataType type, ReduceOp op, int rank, int ranks);

  /// Writes this rank's input, from the element `first` on.
  void fill(std::span<std::byte> input, std::size_t first = 0) const;

  /// How many elements of `result`, which starts at the element `first`, are wrong.
  std::size_t count_wrong(std::span<const std::byte> result, std::size_t first = 0) const;

 private:
  DataType type_;
  ReduceOp op_;
  std::vector<double> input_;  ///< One period of each.
  std::vector<double> answer_;
};

}  // namespace lockstep

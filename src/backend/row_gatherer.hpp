#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/tensor.hpp"

namespace lockstep {

/// The side of a `Backend` whose memory is far from the host's, so that a data set is better kept there.
class RowGatherer {
 public:
  virtual ~RowGatherer() = default;

  /// How much of its memory one more data set may take.
  virtual std::size_t spare_bytes() const = 0;

  /// Row i of `output` becomes row `rows[i]` of `table`. All three are in the back end's memory.
  virtual void gather(const float* table, const std::uint64_t* rows, Matrix output) = 0;
};

}  // namespace lockstep

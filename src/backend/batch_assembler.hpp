#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/tensor.hpp"
#include "kernels/image_move.hpp"

namespace lockstep {

/// The side of a `Backend` whose memory is far from the host's, so that a batch is better put together there.
class BatchAssembler {
 public:
  virtual ~BatchAssembler() = default;

  /// Row i of `output` becomes row `rows[i]` of `table`. Here and below, all is in the back end's memory.
  virtual void gather(const float* table, const std::uint64_t* rows, Matrix output) = 0;

  /// Each value becomes (moved byte - mean) / deviation. Means and deviations repeat along an image.
  virtual void unpack_images(const std::uint8_t* bytes, const ImageMove* moves, std::span<const float> means,
                             const float* stddevs, Tensor output) = 0;
};

}  // namespace lockstep

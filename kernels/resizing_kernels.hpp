#pragma once

// The GPU's kernels that change a tensor's shape. An item is a pack of one pixel of the result.

#include "kernels/grid.hpp"
#include "kernels/pack.hpp"
#include "kernels/resizing.hpp"

namespace lockstep {

struct PasteKernel : ThreadPerItem {
  op::Overlay overlay;
  In input;
  std::size_t input_channels;
  Out output;
  std::size_t channels;
  bool clears_rest;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    const std::size_t source = overlay.source_of(at.row);
    const std::size_t first = at.in_row.first - static_cast<std::size_t>(overlay.at.channel);  // It may wrap round.
    const auto is_covered = [&](unsigned i) { return source != op::Overlay::kOutside && first + i < input_channels; };
    if (is_covered(0) && is_covered(at.in_row.count - 1))
      return output.store(at.in_matrix, input.load({source * input_channels + first, at.in_row.count}));
    for (unsigned i = 0; i < at.in_row.count; ++i) {
      if (is_covered(i) || clears_rest)
        output.set(at.in_matrix.first + i, is_covered(i) ? input[source * input_channels + first + i] : 0.0F);
    }
  }
};

struct UpsampleKernel : ThreadPerItem {
  op::Upsampling geometry;
  In input;
  std::size_t channels;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    Pack sum{};
    geometry.for_each_source(at.row, [&](std::size_t source, float weight) {
      sum = sum + input.load(at.in_row + source * channels) * weight;
    });
    output.store(at.in_matrix, sum);
  }
};

}  // namespace lockstep

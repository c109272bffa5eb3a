#pragma once

// Operations that change a tensor's shape. To them, a sequence is an image of one column, and a row is one pixel.

#include <algorithm>

#include "backend/tensor.hpp"
#include "kernels/resizing.hpp"

namespace lockstep::op {

inline std::size_t height_of(Shape shape) { return std::max<std::size_t>(shape.height, 1); }
inline std::size_t width_of(Shape shape) { return std::max<std::size_t>(shape.width, 1); }

/// Copies `input` to its place in `output`, without what sticks out. This slices, pads and concatenates.
struct Paste {
  ConstTensor input;
  Offsets at;
  Tensor output;
  bool clears_rest = true;  ///< Otherwise the rest of the output stays as it is.

  Overlay overlay() const {
    return {height_of(input.shape), width_of(input.shape), height_of(output.shape), width_of(output.shape), at};
  }
};

/// As torch.nn.Upsample. The output's height and width are multiples of the input's.
/// For the gradient, `input` is the larger one, and `output` gets the gradient before the upsampling.
struct Upsample {
  ConstTensor input;
  bool is_bilinear;
  Tensor output;
  bool is_gradient = false;

  Upsampling geometry() const {
    const Shape low = is_gradient ? output.shape : input.shape;
    const Shape high = is_gradient ? input.shape : output.shape;
    return {{height_of(low), height_of(high) / height_of(low), is_bilinear},
            {width_of(low), width_of(high) / width_of(low), is_bilinear},
            is_gradient};
  }
};

}  // namespace lockstep::op

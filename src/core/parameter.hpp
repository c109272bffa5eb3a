#pragma once

#include <string>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// One named tensor's place in the flat buffers of weights and gradients.
struct Parameter {
  std::string name;                ///< As in PyTorch's state_dict: "0.weight".
  std::vector<std::size_t> shape;  ///< Row-major.
  Range range;                     ///< In floats. Padding between tensors stays zero.
};

}  // namespace lockstep

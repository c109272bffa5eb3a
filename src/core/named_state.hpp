#pragma once

#include <string>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// What one part of a run contributes to its checkpoints: a value for each weight.
struct NamedState {
  struct Run {
    Range range;  ///< Of the flat buffer.
    float* values = nullptr;
    std::size_t stride = 1;  ///< Only the host's values may lie apart.
  };

  std::string name;
  std::vector<Run> held;    ///< By this rank, ascending. Each value is held once, or by all.
  bool is_on_host = false;  ///< And not in the back end's memory.
};

}  // namespace lockstep

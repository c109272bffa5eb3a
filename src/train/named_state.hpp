#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// What one part of a run contributes to its checkpoints: a value for each weight.
struct NamedState {
  std::string name;
  std::vector<Range> held;  ///< The runs of the flat buffer that this rank has. Each value is held once, or by all.
  std::span<float> values;  ///< Those runs, end to end.
  bool is_on_host = false;  ///< And not in the back end's memory.
};

}  // namespace lockstep

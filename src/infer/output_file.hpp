#pragma once

#include <string>
#include <vector>

#include "lockstep/job.hpp"

namespace lockstep {

/// Finds out, before the work, whether rank 0 can write `output`. Refuses to replace a file that `inputs` name.
void prepare_output(Job& job, const std::string& output, const std::vector<std::string>& inputs);

}  // namespace lockstep

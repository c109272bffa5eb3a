#pragma once

// What ranks compare before they work together. Paths may differ between hosts, so files are compared by content.

#include <string_view>

#include "data/dataset.hpp"
#include "lockstep/job.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

void agree_on_options(Job& job, const TrainOptions& options);
void agree_on_options(Job& job, const EvalOptions& options);
void agree_on_options(Job& job, const ComputeOptions& options);

/// `option` is the one that named the data. Returns the hash of its contents.
std::uint64_t agree_on_data(Job& job, const Dataset& data, std::string_view option);

}  // namespace lockstep

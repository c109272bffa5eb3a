#pragma once

#include <string>

#include "lockstep/job.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

/// "loss 0.3100, accuracy 0.8930 (baseline 0.1000) on 10,000 samples"
std::string describe(const Evaluation& evaluation);

/// A line for each class, with its precision and recall, or for each of several labels.
void note_breakdown(const Job& job, const Evaluation& evaluation);

}  // namespace lockstep

#pragma once

#include <cstdint>

#include "lockstep/optimizer_options.hpp"

namespace lockstep {

/// The learning rate of `step`, counted from 0. It climbs in a line through the warm-up, and then follows the schedule
/// over the steps that remain.
double learning_rate_at(const OptimizerOptions& options, std::uint64_t step, std::uint64_t total_steps);

}  // namespace lockstep

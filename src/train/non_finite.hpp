#pragma once

#include <cstdint>

#include "train/batch_pass.hpp"

namespace lockstep {

/// Finds where NaN or infinity began in `step`, and throws that on all ranks. The gate kept the step's weights as they
/// were, so the step is simply run again, and watched; healthy steps pay nothing for this.
[[noreturn]] void fail_non_finite(const Model& model, BatchPass& pass, std::uint64_t step);

}  // namespace lockstep

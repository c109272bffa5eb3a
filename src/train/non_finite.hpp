#pragma once

#include <cstdint>

#include "train/batch_pass.hpp"

namespace lockstep {

/// Finds where NaN or infinity began in `step`, and throws that on all ranks. The weights that the step saw have been
/// kept, so it is simply run again, and watched.
[[noreturn]] void fail_non_finite(const Model& model, BatchPass& pass, std::uint64_t step);

}  // namespace lockstep

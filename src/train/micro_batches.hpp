#pragma once

#include "engine/model.hpp"

namespace lockstep {

/// The most samples to compute at once. `stored` is a checkpoint's choice, or 0.
std::size_t choose_micro_batch_size(const Model& model, const TrainOptions& options, std::size_t stored);

}  // namespace lockstep

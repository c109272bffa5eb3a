#pragma once

// The first lines of a run: what was understood.

#include <string_view>

#include "data/batch_plan.hpp"
#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

void summarize_ranks(const Engine& engine);

/// `role` is "data" or "evaluation data".
void summarize_data(const Job& job, std::string_view role, const Dataset& data);
void summarize_model(const Model& model);

/// For a dry run: each layer's shape, parameters and arithmetic.
void summarize_layers(const Model& model);

/// For a dry run: the label, its classes' counts, and what each column became. All ranks call it together.
void summarize_encoding(const Model& model, const Samples& samples);
void summarize_training(const Model& model, const BatchPlan& plan, std::uint64_t total_steps,
                        std::size_t micro_batch_size, const TrainOptions& options);

}  // namespace lockstep

#pragma once

// The first lines of a run: what was understood.

#include <string_view>

#include "data/batch_plan.hpp"
#include "data/text/tokenizer.hpp"
#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

void summarize_ranks(const Engine& engine);

std::string_view noun_for_row(const Dataset& data);

/// `role` is "data" or "evaluation data".
void summarize_data(const Job& job, std::string_view role, const Dataset& data);
void summarize_model(const Model& model);

/// For a dry run: each layer's shape, parameters and arithmetic.
void summarize_layers(const Model& model);

/// For a dry run: the label, its classes' counts, and what each column became. All ranks call it together.
void summarize_encoding(const Model& model, const Samples& samples);

/// For a dry run: the first one's text, in runs that are trained or not.
void show_conversation(const Job& job, const Dataset& data, const Tokenizer& tokenizer);

void summarize_training(const Model& model, const BatchPlan& plan, std::uint64_t total_steps,
                        const ExchangeOptions& exchange, const TrainOptions& options);

}  // namespace lockstep

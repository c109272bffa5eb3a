#pragma once

// Resolves the layers, loss, classes and normalisation: by the options where they speak, then by what was saved with
// the weights, and then by the data.

#include <optional>

#include "checkpoint/model_file.hpp"
#include "data/dataset.hpp"
#include "data/eval_split.hpp"
#include "engine/text_setup.hpp"
#include "lockstep/job.hpp"
#include "lockstep/options.hpp"
#include "models/model_spec.hpp"

namespace lockstep {

/// What is known of a model before its data is read.
struct ModelOutline {
  std::optional<ModelSpec> spec;
  const ModelDescription* saved = nullptr;  ///< Null unless there are weights that describe themselves.
  std::size_t features = 0;                 ///< That the weights take; 0 if that is unknown.
  std::optional<std::size_t> outputs;       ///< That they give, where `spec` leaves it open.
  bool has_new_head = false;
  bool is_foreign = false;        ///< The weights are another program's.
  bool may_grow = false;          ///< A language model may get rows for tokens that its weights lack.
  bool is_resumed = false;        ///< `saved` is the checkpoint of this very run.
  std::optional<TextSetup> text;  ///< For a language model.

  std::optional<AdapterDescription> adapter() const { return saved == nullptr ? std::nullopt : saved->adapter; }
};

/// The outline of a model that has no saved weights.
ModelOutline outline_of(Job& job, const ProblemOptions& options);

/// Adds what a language model needs, and refuses options that are for the other kind. All ranks call it together.
ModelOutline with_text_setup(Job& job, const ProblemOptions& options, ModelOutline outline, const ModelPlace& weights);

/// The source of data for a model, whose way of reading it follows.
DataSource source_for(const ProblemOptions& options, const ModelOutline& model);

/// For `eval` and `predict`, which fit nothing to their data.
ModelDescription resolve_applied_model(const ProblemOptions& options, const ModelOutline& outline, const Dataset& data,
                                       Monitor& monitor);

struct TrainingProblem {
  ModelDescription model;
  SplitData data;
};

/// `--eval-split` holds rows out of `data` once the classes are known, and before anything is fitted. `resumed` is
/// null, or the model of a checkpoint of this very data, whose encoding and statistics then stand.
TrainingProblem resolve_training(const TrainOptions& options, const ModelOutline& outline,
                                 const ModelDescription* resumed, std::unique_ptr<Dataset> data, MemoryBudget& memory,
                                 Job& job);

}  // namespace lockstep

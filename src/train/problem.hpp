#pragma once

// Settles the layers, loss, classes and normalisation: by the options where they speak, then by what was saved with
// the weights, and then by the data.

#include <optional>

#include "checkpoint/model_file.hpp"
#include "data/dataset.hpp"
#include "data/eval_split.hpp"
#include "lockstep/job.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// The source of data for `model`, if there is one yet, whose way of reading it follows.
DataSource source_for(const ProblemOptions& options, const ModelDescription* model);

/// For `eval` and `predict`, which fit nothing to their data. `saved` is null if lockstep did not write the weights.
ModelDescription settle_applied_model(const ProblemOptions& options, const ModelDescription* saved, const Dataset& data,
                                      Monitor& monitor);

/// The models that a run goes on from. Either may be null.
struct Forebears {
  const ModelDescription* init = nullptr;
  const ModelDescription* resumed = nullptr;  ///< Of this very data. Its encoding and statistics stand.
};

/// `--eval-split` holds rows out of `data` once the classes are known, and before anything is fitted.
struct TrainingProblem {
  ModelDescription model;
  SplitData data;
};
TrainingProblem settle_training(const TrainOptions& options, Forebears forebears, std::unique_ptr<Dataset> data,
                                MemoryBudget& memory, Job& job);

}  // namespace lockstep

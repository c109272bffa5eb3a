#pragma once

#include <optional>

#include "checkpoint/model_file.hpp"
#include "data/dataset.hpp"
#include "data/eval_split.hpp"
#include "lockstep/job.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// The source of data for `model`, if there is one yet, whose way of reading it follows.
DataSource source_for(const ProblemOptions& options, const ModelDescription* model);

/// Settles the layers, loss, classes and normalisation: by the options where they speak, then by what was saved with
/// the weights, and then by the data.
ModelDescription settle_model(const ProblemOptions& options, const std::optional<ModelDescription>& saved,
                              const Dataset& data, Monitor& monitor);

/// The same for training. `--eval-split` holds rows out of `data` once the classes are known, and before the
/// normalisation is fitted.
struct TrainingProblem {
  ModelDescription model;
  SplitData data;
};
TrainingProblem settle_training(const TrainOptions& options, const std::optional<ModelDescription>& saved,
                                std::unique_ptr<Dataset> data, MemoryBudget& memory, Job& job);

}  // namespace lockstep

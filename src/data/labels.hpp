#pragma once

#include <optional>
#include <vector>

#include "data/dataset.hpp"
#include "lockstep/choices.hpp"

namespace lockstep {

/// What a model predicts, and how stored labels become its targets. It is saved with the model.
struct Task {
  Loss loss = Loss::mse;  ///< Never `automatic`.
  std::size_t outputs = 1;

  /// The stored label of each class, ascending: one for each output under ce, and two for bce with one output.
  /// Empty where labels are used as they are: class indices under ce, probabilities under bce, values under mse.
  std::vector<double> classes;

  std::size_t positive_class = 1;  ///< Of two. It changes what is reported, and not the targets.

  /// 0 unless each sample has exactly one class.
  std::size_t class_count() const { return loss == Loss::ce ? outputs : loss == Loss::bce && outputs == 1 ? 2 : 0; }

  /// Targets for one sample: a class index under ce, and otherwise a value for each output.
  std::size_t target_columns() const { return loss == Loss::ce ? 1 : outputs; }
};

/// Resolves the loss and the classes from the training labels. `outputs` is the model's, if the user gave a model.
Task infer_task(const Dataset& data, Loss requested, std::optional<std::size_t> outputs, Monitor& monitor);

/// The targets of all rows. Refuses a label that does not fit `task`, naming its file and row.
std::vector<float> encode_targets(const Dataset& data, const Task& task, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep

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

  // If the output is an image or a sequence, each of its pixels or tokens has `outputs` and labels of its own. These
  // two follow from the model and the data, and are not saved.
  std::size_t height = 0;
  std::size_t width = 0;

  Shape shape() const { return {outputs, height, width}; }
  std::size_t positions() const { return shape().pixels(); }

  /// 0 unless each position has exactly one class.
  std::size_t class_count() const { return loss == Loss::ce ? outputs : loss == Loss::bce && outputs == 1 ? 2 : 0; }

  /// Targets for one sample. Each position has a class index under ce, and otherwise a value for each output.
  std::size_t target_columns() const { return positions() * (loss == Loss::ce ? 1 : outputs); }
};

/// Resolves the loss and the classes from the training labels. `outputs` is the model's, if the user gave a model.
Task infer_task(const Dataset& data, Loss requested, std::optional<std::size_t> outputs, Monitor& monitor);
/// For a model whose `output` is an image or a sequence.
Task infer_shaped_task(const Dataset& data, Loss requested, Shape output, Monitor& monitor);

/// The targets of all rows, in the order of memory. Refuses a label that does not fit `task`, naming its file and row.
/// Among a sample's several classes, some may be `kIgnoredClass`.
std::vector<float> encode_targets(const Dataset& data, const Task& task, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_file.hpp"
#include "engine/model.hpp"
#include "engine/problem.hpp"

namespace lockstep {

/// What is known of a stored model without its weights. All ranks make theirs, and call its members, together.
class SavedModel {
 public:
  /// Reads the vocabulary beside the weights, if the model has one.
  SavedModel(Job& job, std::optional<ModelDescription> description, ModelPlace place);

  bool is_language_model(const ProblemOptions& options) const;

  /// What the description and the options say of the model. It points into this object.
  ModelOutline outline(const ProblemOptions& options) const { return complete(options, sketch(options, false)); }

 private:
  friend class SavedWeights;

  ModelOutline sketch(const ProblemOptions& options, bool new_head) const;
  ModelOutline complete(const ProblemOptions& options, ModelOutline outline) const;

  Job* job_;
  std::optional<ModelDescription> description_;
  ModelPlace place_;
};

/// A weights file that rank 0 reads for all ranks, so that it need exist on one host only.
class SavedWeights {
 public:
  SavedWeights(Job& job, const std::string& path);

  const SavedModel& model() const { return model_; }

  /// As for a `SavedModel`, with what the tensors show. For training, the model may be larger than they are.
  ModelOutline outline(const ProblemOptions& options) const { return model_.complete(options, sketch(options, false)); }
  ModelOutline outline_to_train(const ProblemOptions& options, bool new_head) const;

  const StoredTypes& stored_types() const { return stored_types_; }

  /// Writes the model's weights, but those under the name `new_head` if that is given, and publishes them.
  void give_to(Model& model, const std::string& new_head = "") const;

 private:
  ModelOutline sketch(const ProblemOptions& options, bool new_head) const;

  Job& job_;
  std::optional<ModelFile> file_;
  SavedModel model_;
  StoredTypes stored_types_;
};

}  // namespace lockstep

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_file.hpp"
#include "checkpoint/model_writer.hpp"
#include "engine/model.hpp"
#include "engine/problem.hpp"
#include "engine/weights_files.hpp"

namespace lockstep {

/// What is known of a stored model without its weights. All ranks make theirs, and call its members, together.
class SavedModel {
 public:
  /// Reads the vocabulary beside the weights, if the model has one.
  SavedModel(Job& job, std::optional<ModelDescription> description, ModelPlace place);

  const std::optional<ModelDescription>& description() const { return description_; }
  bool has_adapter() const { return description_ && description_->adapter; }
  bool is_transformer(const ProblemOptions& options) const;

  /// What the description and the options say of the model. It points into this object.
  ModelOutline outline(const ProblemOptions& options) const { return complete(options, sketch(options, false)); }
  ModelOutline outline_to_resume(const ProblemOptions& options) const;

 private:
  friend class SavedWeights;

  ModelOutline sketch(const ProblemOptions& options, bool new_head) const;
  ModelOutline complete(const ProblemOptions& options, ModelOutline outline) const;

  Job* job_;
  std::optional<ModelDescription> description_;
  ModelPlace place_;
};

/// Weights that rank 0 reads for all ranks, so that they need exist on one host only.
class SavedWeights {
 public:
  /// The last two are as in `WeightsFiles`.
  SavedWeights(Job& job, const std::string& path, const std::string& base, bool needs_weights = true);

  const SavedModel& model() const { return model_; }
  /// Where the model, or the adapter's base, lies on rank 0's host.
  const std::string& model_path() const { return model_path_; }
  /// Refuses a checkpoint as a new adapter's base: its run will delete it, and PEFT would not find it.
  void require_lasting_base() const;
  /// Of the tensors of the model, or of the adapter's base.
  const StoredTypes& stored_types() const { return stored_types_; }

  /// As for a `SavedModel`, with what the tensors show.
  ModelOutline outline(const ProblemOptions& options) const { return model_.complete(options, sketch(options, false)); }
  /// If it `may_grow`, a language model gets rows for the tokens that its weights lack.
  ModelOutline outline_to_train(const ProblemOptions& options, bool new_head, bool may_grow) const;

  /// Writes the weights that the files have, but those under the name `new_head` if that is given, and publishes them.
  void give_to(Model& model, const std::string& new_head = "") const;

  /// Refuses what `give_to` would for the tensors' names and shapes, or for an adapter's base. The model need not have
  /// been allocated.
  void require_fit(Model& model, const std::string& new_head = "") const;

  /// On rank 0, shows the values of a parameter that fits, as `Model::read` would.
  void read(const Parameter& parameter, const VisitValues& visit) const;

 private:
  ModelOutline sketch(const ProblemOptions& options, bool new_head) const;
  void require_shapes(const Model& model, const std::string& new_head) const;
  void send(const Parameter& parameter, Model& model) const;
  const ModelFile& file_of(const Parameter& parameter) const;
  const ModelFile* model_file() const { return files_ ? &*files_->model : nullptr; }

  Job& job_;
  std::optional<WeightsFiles> files_;
  SavedModel model_;
  std::string model_path_;
  StoredTypes stored_types_;
};

}  // namespace lockstep

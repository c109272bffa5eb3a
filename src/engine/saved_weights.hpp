#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_file.hpp"
#include "engine/model.hpp"
#include "engine/problem.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// A weights file that rank 0 reads for all ranks, so that it need exist on one host only.
class SavedWeights {
 public:
  SavedWeights(Job& job, const std::string& path);

  /// What the file and the options say of the model. All ranks call it together, and it points into this object.
  ModelOutline outline(const ProblemOptions& options, bool new_head = false) const;

  /// Fills the flat buffer on all ranks, but for the tensors under the name `skipped`, if that is given.
  void read(const Network& network, std::span<float> weights, const std::string& skipped = "") const;

  /// Sets all of its weights.
  void give_to(Model& model) const;

 private:
  Job& job_;
  std::string path_;
  std::optional<ModelFile> file_;
  std::optional<ModelDescription> description_;
};

}  // namespace lockstep

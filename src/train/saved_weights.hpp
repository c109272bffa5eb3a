#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_file.hpp"
#include "nn/network.hpp"
#include "train/engine.hpp"

namespace lockstep {

/// A weights file that rank 0 reads for all ranks, so that it need exist on one host only.
class SavedWeights {
 public:
  SavedWeights(Engine& engine, const std::string& path);

  /// Null if lockstep did not write the file.
  const ModelDescription* description() const { return description_ ? &*description_ : nullptr; }

  /// What the weights take; 0 if that is unknown.
  std::size_t features() const { return features_; }

  /// Refuses if neither the file nor the options give the layers.
  void require_layers(const ProblemOptions& options) const;

  /// The flat buffer, on all ranks.
  std::vector<float> read(const Network& network) const;

 private:
  Job& job_;
  std::string path_;
  std::optional<ModelFile> file_;
  std::optional<ModelDescription> description_;
  std::size_t features_ = 0;
};

}  // namespace lockstep

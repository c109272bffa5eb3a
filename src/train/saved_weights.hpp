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

  const std::optional<ModelDescription>& description() const { return description_; }

  /// Refuses if neither the file nor the options give the layers.
  void require_layers(const ProblemOptions& options) const;

  /// The flat buffer, on all ranks.
  std::vector<float> read(const Network& network) const;

 private:
  Job& job_;
  std::string path_;
  std::optional<ModelFile> file_;
  std::optional<ModelDescription> description_;
};

}  // namespace lockstep

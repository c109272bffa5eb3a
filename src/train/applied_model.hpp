#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lockstep/options.hpp"
#include "train/data_loader.hpp"
#include "train/model.hpp"
#include "train/samples.hpp"

namespace lockstep {

/// A saved model, and the data to run it on: what `eval` and `predict` start from. All ranks make theirs together.
class AppliedModel {
 public:
  /// `options` must outlive it.
  AppliedModel(Job& job, const EvalOptions& options, Samples::Labels labels,
               std::vector<std::string> kept_columns = {});

  const Model& model() const { return *model_; }
  const Samples& samples() const { return *samples_; }

 private:
  Engine engine_;
  DataLoader loader_;
  std::optional<Model> model_;
  std::optional<Samples> samples_;
};

}  // namespace lockstep

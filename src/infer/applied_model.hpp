#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/data_loader.hpp"
#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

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
  std::optional<Engine> engine_;
  std::optional<DataLoader> loader_;
  std::optional<Model> model_;
  std::optional<Samples> samples_;
};

}  // namespace lockstep

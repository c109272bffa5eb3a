#pragma once

#include "engine/data_loader.hpp"
#include "engine/model.hpp"
#include "engine/problem.hpp"
#include "engine/samples.hpp"

namespace lockstep {

struct EvalSet {
  std::unique_ptr<Samples> samples;   ///< Null if there is nothing to evaluate on.
  std::optional<std::uint64_t> hash;  ///< Unless they are part of the training data.
};

/// The rows that were `held_out`, or else --eval-data, or else the test set of a folder. All ranks call it together.
EvalSet find_eval_set(DataLoader& loader, const Model& model, const ModelOutline& outline, const Samples& training,
                      std::unique_ptr<Dataset> held_out, const TrainOptions& options);

}  // namespace lockstep

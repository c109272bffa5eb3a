#pragma once

#include "engine/interruption.hpp"
#include "infer/inference.hpp"
#include "infer/scores.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

/// Scores a model on a data set, each rank taking a run of the rows.
class Evaluator {
 public:
  Evaluator(const Model& model, const Samples& samples, bool keeps_data_on_gpu = false)
      : model_(model),
        samples_(samples),
        inference_(
            model, samples,
            keeps_data_on_gpu ? samples.own_rows(model.engine().job().rank(), model.engine().job().size()) : Range(),
            reading_for_scores(model)) {}

  /// All ranks call it, and get the same result. That is nothing if an `interruption` has cut any of them short.
  std::optional<Evaluation> run(Interruption* interruption = nullptr);

 private:
  const Model& model_;
  const Samples& samples_;
  Inference inference_;
};

}  // namespace lockstep

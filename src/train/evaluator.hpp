#pragma once

#include <array>
#include <vector>

#include "lockstep/result.hpp"
#include "nn/workspace.hpp"
#include "train/model.hpp"
#include "train/samples.hpp"

namespace lockstep {

/// Scores a model on a data set, each rank taking a run of the rows.
class Evaluator {
 public:
  Evaluator(const Model& model, const Samples& samples);

  /// All ranks call it, and get the same result.
  Evaluation run();

 private:
  struct Tally {
    double loss = 0;
    double correct = 0;
  };
  using ScoresByClass = std::array<std::vector<float>, 2>;

  void score(std::span<const RowId> rows, Tally& tally, ScoresByClass& scores);
  std::optional<double> gather_auc(const ScoresByClass& scores) const;

  const Model& model_;
  const Samples& samples_;
  Range own_rows_;
  std::size_t rows_at_a_time_;
  Feeder feeder_;
  Workspace workspace_;
};

}  // namespace lockstep

#pragma once

#include <memory>
#include <span>

#include "checkpoint/model_file.hpp"
#include "infer/inference.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// The metrics of one kind of task, over the rows of all ranks.
class Scores {
 public:
  explicit Scores(const Samples& samples) : samples_(samples) {}
  virtual ~Scores() = default;

  virtual void add(RowId row, std::span<const float> reading) = 0;

  /// Fills in what applies, given `evaluation.samples`. All ranks call it, once, and get the same.
  virtual void conclude(Job& job, Evaluation& evaluation) = 0;

 protected:
  const Samples& samples_;
};

/// What its scores need of each row.
Reading reading_for_scores(const Model& model);

std::unique_ptr<Scores> make_scores(const Model& model, const Samples& samples);

}  // namespace lockstep

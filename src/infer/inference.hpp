#pragma once

#include <span>
#include <vector>

#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// Applies a model to rows, on this rank alone.
class Inference {
 public:
  Inference(const Model& model, const Samples& samples);

  /// Calls `visit(row, outputs, loss)` for each row in order. The weights must have arrived.
  template <class Visit>
  void run(Range rows, Visit visit) {
    const std::size_t width = model_.network().outputs();
    for (std::size_t first = rows.begin; first < rows.end; first += rows_at_a_time_) {
      forward(overlap({first, first + rows_at_a_time_}, rows),
              overlap({first + rows_at_a_time_, first + 2 * rows_at_a_time_}, rows));
      for (std::size_t i = 0; i < losses_.size(); ++i)
        visit(first + i, std::span<const float>(&outputs_[i * width], width), losses_[i]);
    }
  }

 private:
  std::span<const RowId> ids_of(Range rows);
  void forward(Range rows, Range next);

  const Model& model_;
  const Dataset& data_;
  std::size_t rows_at_a_time_;
  Feeder feeder_;
  Workspace workspace_;
  Buffer row_losses_;
  std::vector<RowId> ids_;
  std::vector<float> outputs_;
  std::vector<float> losses_;
};

/// The class that a row's outputs stand for. Of equal logits the first wins.
std::size_t predicted_class(std::span<const float> outputs);

}  // namespace lockstep

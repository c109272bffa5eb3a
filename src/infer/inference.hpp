#pragma once

#include <span>
#include <vector>

#include "engine/feeder.hpp"
#include "engine/model.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// What comes back to the host for each row, beside its loss.
enum class Reading { outputs, predicted_class, nothing };

/// Applies a model to rows, on this rank alone.
class Inference {
 public:
  /// `reused` is as for a `Feeder`.
  Inference(const Model& model, const Samples& samples, Range reused = {}, Reading reading = Reading::outputs);

  /// Calls `visit(row, reading, loss)` for each row in order, with the sum of the row's losses. The weights must have
  /// arrived.
  template <class Visit>
  void run(Range rows, Visit visit, const Cancellation* cancellation = nullptr) {
    for (std::size_t first = rows.begin; first < rows.end; first += rows_at_a_time_) {
      forward(overlap({first, first + rows_at_a_time_}, rows),
              overlap({first + rows_at_a_time_, first + 2 * rows_at_a_time_}, rows), cancellation);
      for (std::size_t i = 0; i < std::min(rows_at_a_time_, rows.end - first); ++i)
        visit(first + i, readings_.floats().subspan(i * width_, width_), loss_of(i));
    }
  }

 private:
  std::span<const RowId> ids_of(Range rows);
  double loss_of(std::size_t row) const;
  void forward(Range rows, Range next, const Cancellation* cancellation);

  const Model& model_;
  const Dataset& data_;
  Reading reading_;
  std::size_t width_;  ///< Of a reading.
  std::size_t losses_per_row_;
  std::size_t rows_at_a_time_;
  Feeder feeder_;
  Workspace workspace_;
  Buffer row_losses_;
  Buffer row_classes_;
  std::vector<RowId> ids_;
  Buffer readings_;  ///< On the host.
  Buffer losses_;    ///< On the host.
};

/// The class that a row's outputs stand for. Of equal logits the first wins.
std::size_t predicted_class(std::span<const float> outputs);

}  // namespace lockstep

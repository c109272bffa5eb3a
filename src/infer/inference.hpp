#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "engine/feeder.hpp"
#include "engine/model.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// What comes back to the host for each row, beside its loss.
enum class Reading { outputs, predicted_class, predicted_tokens, nothing };

/// Applies a model to rows. Ranks need not have the same number, if all then call `Model::serve`.
class Inference {
 public:
  /// `reused` is as in `FeederLimits`.
  Inference(const Model& model, const Samples& samples, Range reused = {}, Reading reading = Reading::outputs);

  /// About the memory that one would use, and the back end's scratch memory beside that.
  static double bytes_for(const Model& model, const Samples& samples);
  static std::size_t scratch_bytes_for(const Model& model, const Samples& samples);

  /// Calls `visit(row, reading, loss)` for each row in order, with the sum of the row's losses. The weights must have
  /// arrived.
  template <class Visit>
  void run(Range rows, Visit visit, const Cancellation* cancellation = nullptr) {
    for (std::size_t first = rows.begin; first < rows.end; first += limits_.samples) {
      const Range run = overlap({first, first + limits_.samples}, rows);
      forward(run, overlap({run.end, run.end + limits_.samples}, rows), cancellation);
      Range own;  // Among the losses.
      for (RowId row = run.begin; row < run.end; ++row) {
        own = {own.end, own.end + samples_.losses_of(row)};
        const std::span<const float> losses = slice(losses_.floats(), own);
        visit(row, slice(readings_.floats(), {own.begin * width_, own.end * width_}),
              std::accumulate(losses.begin(), losses.end(), 0.0));
      }
    }
  }

 private:
  void forward(Range rows, Range next, const Cancellation* cancellation);

  const Model& model_;
  const Samples& samples_;
  Reading reading_;
  std::size_t width_;  ///< Of the reading that goes with each loss.
  FeederLimits limits_;
  std::unique_ptr<Feeder> feeder_;
  Workspace workspace_;
  Buffer row_losses_;
  Buffer row_classes_;
  std::vector<RowId> ids_;
  std::vector<RowId> next_ids_;
  Buffer readings_;  ///< On the host.
  Buffer losses_;    ///< On the host.
};

/// The class that a row's outputs stand for. Of equal logits the first wins.
std::size_t predicted_class(std::span<const float> outputs);

}  // namespace lockstep

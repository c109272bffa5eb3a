#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "data/batch_plan.hpp"
#include "engine/model.hpp"
#include "exchange/cut.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

/// Decides which of a batch's samples each rank computes. This one cuts equal slices, and all are finished.
/// All ranks make the same calls, but for `goes_on`.
class Slicer {
 public:
  explicit Slicer(Cut cut) : cut_(std::move(cut)) {}
  virtual ~Slicer() = default;

  /// Of the coming step, or of one that has not been settled.
  virtual const Cut& cut(std::uint64_t /*step*/) const { return cut_; }

  /// That a rank ever gets, unless each is computed by itself.
  virtual std::size_t most_parts() const { return 1; }

  virtual void begin_pass(std::uint64_t /*step*/) {}

  /// Whether a pass may end before its last micro-batch, and between two of them, whether it does not.
  virtual bool may_stop() const { return false; }
  virtual bool goes_on() { return true; }

  /// Takes the samples that this rank `left_out`, and gives those of all ranks.
  virtual std::size_t end_pass(std::size_t /*left_out*/) { return 0; }

  /// This rank's entry in the exchange's `times`, and all entries once their step has been settled.
  virtual float seconds() const { return 0; }
  virtual void take_times(std::uint64_t /*step*/, std::span<const float> /*seconds*/) {}

  /// Adds to a run's result, and says what came of it.
  virtual void report(Result& /*result*/) const {}

 private:
  Cut cut_;
};

std::unique_ptr<Slicer> make_slicer(const Model& model, const BatchPlan& plan, const TrainOptions& options);

}  // namespace lockstep

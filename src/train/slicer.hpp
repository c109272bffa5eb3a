#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "checkpoint/checkpoint_file.hpp"
#include "data/batch_plan.hpp"
#include "engine/model.hpp"
#include "exchange/partition.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

/// Decides which of a batch's samples each rank computes. This one cuts equal slices, and all are finished.
/// All ranks make the same calls, but for `should_continue`.
class Slicer {
 public:
  explicit Slicer(Partition partition) : partition_(std::move(partition)) {}
  virtual ~Slicer() = default;

  /// Which chunks each rank computes in `step`: the coming step, or one that has been launched, with its outcome
  /// unread.
  virtual const Partition& partition(std::uint64_t /*step*/) const { return partition_; }

  /// The most chunks that one rank ever gets, for sizing buffers. Unused if the exchange has `pieces`, since each piece
  /// is then a shard of its own.
  virtual std::size_t max_chunks() const { return 1; }

  virtual void begin_pass(std::uint64_t /*step*/) {}

  /// Whether a pass may end before its last micro-batch.
  virtual bool may_stop() const { return false; }
  /// Asked between micro-batches, if `may_stop`. False drops the rest of this rank's slice.
  virtual bool should_continue() { return true; }

  /// Takes the samples that this rank `left_out`, and gives those of all ranks.
  virtual std::size_t end_pass(std::size_t /*left_out*/) { return 0; }

  /// How long this rank's last pass took, or 0 if it was not timed. It goes into the exchange's `times`.
  virtual float seconds() const { return 0; }
  /// Receives every rank's `seconds` for `step`, once its outcome has been read.
  virtual void take_times(std::uint64_t /*step*/, std::span<const float> /*seconds*/) {}

  /// Before a resumed run's first step, takes what an earlier launch has measured.
  virtual void start_from(const RankSpeeds& /*speeds*/) {}
  /// Brings those up to date. Ranks that are not in this launch keep theirs.
  virtual void update(RankSpeeds& /*speeds*/) const {}

  /// Adds to a run's result, and says what came of it.
  virtual void report(Result& /*result*/) const {}

 private:
  Partition partition_;
};

struct SlicerOptions {
  bool balance = false;
  std::size_t backup_ranks = 0;
};

std::unique_ptr<Slicer> make_slicer(const Model& model, const BatchPlan& plan, const SlicerOptions& options);

}  // namespace lockstep

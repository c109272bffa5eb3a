#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "core/norm_groups.hpp"
#include "data/dataset.hpp"
#include "data/shards.hpp"

namespace lockstep {

/// One global batch: a run of places in one epoch's order.
struct Batch {
  std::uint64_t epoch = 0;
  Range places;
};

/// Where a run took up its batch size: after so many steps, which had drawn so many samples.
struct BatchOrigin {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;

  bool operator==(const BatchOrigin&) const = default;
};

/// Decides which rows each step trains on. It is pure, takes constant memory, and knows nothing of ranks: a rank
/// asks for the ids of its own part of a batch's places. With shards, that part is what its shard gives.
class BatchPlan {
 public:
  BatchPlan(std::uint64_t rows, std::uint64_t batch_size, std::uint64_t seed, bool shuffle);
  BatchPlan(const Shards& shards, std::size_t own_shard, std::uint64_t batch_size, std::uint64_t seed, bool shuffle,
            NormGroups groups = {});

  /// The rest of that epoch is cut into batches from there on. Earlier steps may no longer be asked for.
  void start_at(BatchOrigin origin) { origin_ = origin; }
  BatchOrigin origin() const { return origin_; }

  std::uint64_t rows() const { return rows_; }
  std::size_t rows_in_full_batch() const { return std::min(batch_size_, rows_); }
  std::uint64_t steps_per_epoch() const { return steps_per_epoch_; }

  /// The steps up to the end of that many epochs.
  std::uint64_t steps_in(std::uint64_t epochs) const;

  /// Steps count from 0 at the run's very start. An epoch's last batch may be short.
  Batch batch(std::uint64_t step) const;

  bool ends_epoch(std::uint64_t step) const { return batch(step).places.end == rows_; }

  /// How many samples the steps before `step` consumed.
  std::uint64_t samples_before(std::uint64_t step) const;

  /// Cuts `batch` into `chunks`, never inside a norm group, and gives the places of the chunks in `run`.
  Shards::Draw part(const Batch& batch, Range run, std::size_t chunks) const;
  /// The most rows that `count` consecutive chunks can hold, when a batch is cut into `chunks`.
  std::size_t max_rows_in(std::size_t count, std::size_t chunks) const;

  /// How many of a batch's samples batch norm measures: all but those that are alone. With shards, groups form in each.
  std::size_t measured_samples(const Batch& batch) const;

  /// How many tokens later the windows of a text start in `epoch`.
  std::size_t text_shift(std::uint64_t epoch, std::size_t context) const;

  bool is_sharded() const { return shards_.has_value(); }

  /// Writes the row at each of a part's `places` in the order of `epoch`. Allocates nothing.
  void row_ids(std::uint64_t epoch, Range places, std::span<RowId> ids) const;

 private:
  std::uint64_t rows_;
  std::uint64_t batch_size_;
  std::uint64_t steps_per_epoch_;
  std::uint64_t seed_;
  bool shuffle_;
  BatchOrigin origin_;
  std::optional<Shards> shards_;
  std::size_t own_shard_ = 0;
  NormGroups groups_;
};

}  // namespace lockstep

#include "data/batch_plan.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/error.hpp"
#include "kernels/random.hpp"

namespace lockstep {
namespace {

// A Feistel network on a number's two digits. The low digit has half the bits, and the high one has just the radix
// that covers the rows, so that few results fall outside them and need another pass.
class Permutation {
 public:
  Permutation(std::uint64_t rows, RandomKey key)
      : rows_(rows),
        key_(key),
        low_bits_(std::max<std::uint64_t>(1, std::bit_width(rows - 1) / 2)),
        high_radix_(((rows - 1) >> low_bits_) + 1),
        rounds_(std::max(kFewestRounds, ceil_div(kMixedBits, low_bits_))) {}

  void apply(std::span<RowId> ids) const {
    scramble(ids);
    for (RowId& id : ids) {
      while (id >= rows_) scramble({&id, 1});
    }
  }

 private:
  static constexpr std::size_t kFewestRounds = 3;
  // Two places keep their distance through a round with a chance of 2^-low_bits, so short digits take more rounds.
  static constexpr std::size_t kMixedBits = 15;

  // A round at a time, so that the processor overlaps the numbers' long chains of multiplications.
  void scramble(std::span<std::uint64_t> numbers) const {
    const std::uint64_t low_bits = low_bits_;
    const std::uint64_t low_mask = (std::uint64_t{1} << low_bits) - 1;
    const std::uint64_t radix = high_radix_;
    for (std::uint64_t round = 0; round < rounds_; ++round) {
      const std::uint64_t high_key = key_.bits(2 * round);
      const std::uint64_t low_key = key_.bits(2 * round + 1);
      for (std::uint64_t& number : numbers) {
        const std::uint64_t sum =
            (number >> low_bits) + (((mix_bits(high_key + (number & low_mask)) >> 32) * radix) >> 32);
        const std::uint64_t high = std::min(sum, sum - radix);  // Modulo the radix, with no branch to mispredict.
        number = high << low_bits | ((number + mix_bits(low_key + high)) & low_mask);
      }
    }
  }

  std::uint64_t rows_;
  RandomKey key_;
  std::uint64_t low_bits_;
  std::uint64_t high_radix_;
  std::uint64_t rounds_;
};

std::uint64_t count_batches(std::uint64_t rows, std::uint64_t batch_size) {
  if (rows == 0) refuse("there are no rows to train on");
  if (batch_size == 0) refuse("--batch-size must be at least 1, not 0");
  return (rows - 1) / batch_size + 1;
}

}  // namespace

BatchPlan::BatchPlan(std::uint64_t rows, std::uint64_t batch_size, std::uint64_t seed, bool shuffle)
    : rows_(rows),
      batch_size_(batch_size),
      steps_per_epoch_(count_batches(rows, batch_size)),
      seed_(seed),
      shuffle_(shuffle) {}

BatchPlan::BatchPlan(const Shards& shards, std::size_t own_shard, std::uint64_t batch_size, std::uint64_t seed,
                     bool shuffle, NormGroups groups)
    : BatchPlan(shards.total_rows(), batch_size, seed, shuffle) {
  groups_ = groups;
  if (shards.count() == 1) return;
  shards_ = shards;
  own_shard_ = own_shard;
}

Shards::Draw BatchPlan::part(const Batch& batch, Range run, std::size_t chunks) const {
  if (shards_) return shards_->draw(batch.places, own_shard_);
  const std::size_t rows = batch.places.size();
  const auto start = [&](std::size_t part) { return part_of({0, groups_.count(rows)}, part, chunks).begin; };
  const Range own = groups_.samples_in({start(run.begin), start(run.end)}, rows);
  return {{batch.places.begin + own.begin, batch.places.begin + own.end}, own.begin};
}

std::size_t BatchPlan::measured_samples(const Batch& batch) const {
  std::size_t samples = 0;
  for (std::size_t shard = 0; groups_.size > 1 && shard < (shards_ ? shards_->count() : 1); ++shard) {
    const std::size_t rows = (shards_ ? shards_->draw(batch.places, shard).places : batch.places).size();
    if (rows > 1) samples += rows;
  }
  return samples;
}

std::size_t BatchPlan::max_rows_in(std::size_t count, std::size_t chunks) const {
  const std::size_t rows = rows_in_full_batch();
  return shards_ ? shards_->max_drawn(rows, own_shard_)
                 : groups_.max_samples_in(count * ceil_div(groups_.count(rows), chunks), rows);
}

std::uint64_t BatchPlan::steps_in(std::uint64_t epochs) const {
  const std::uint64_t first_epoch = origin_.samples / rows_;
  if (epochs <= first_epoch) return origin_.steps;
  return origin_.steps + count_batches(rows_ - origin_.samples % rows_, batch_size_) +
         (epochs - first_epoch - 1) * steps_per_epoch_;
}

Batch BatchPlan::batch(std::uint64_t step) const {
  const auto from = [&](std::uint64_t begin) { return Range{begin, begin + std::min(batch_size_, rows_ - begin)}; };
  const std::uint64_t first_epoch = origin_.samples / rows_;
  const std::uint64_t first_end = steps_in(first_epoch + 1);
  if (step < first_end) return {first_epoch, from(origin_.samples % rows_ + (step - origin_.steps) * batch_size_)};
  step -= first_end;
  return {first_epoch + 1 + step / steps_per_epoch_, from(step % steps_per_epoch_ * batch_size_)};
}

std::uint64_t BatchPlan::samples_before(std::uint64_t step) const {
  const Batch next = batch(step);
  return next.epoch * rows_ + next.places.begin;
}

std::size_t BatchPlan::text_shift(std::uint64_t epoch, std::size_t context) const {
  return shuffle_ && context > 0 ? random_key(seed_, RandomUse::text_shift).bits(epoch) % context : 0;
}

void BatchPlan::row_ids(std::uint64_t epoch, Range places, std::span<RowId> ids) const {
  ids = ids.first(places.size());
  std::iota(ids.begin(), ids.end(), places.begin);
  if (!shuffle_ || ids.empty()) return;
  const RandomKey key = random_key(seed_, RandomUse::shuffle).fork(epoch);
  (shards_ ? Permutation(shards_->rows_of(own_shard_), key.fork(own_shard_)) : Permutation(rows_, key)).apply(ids);
}

}  // namespace lockstep

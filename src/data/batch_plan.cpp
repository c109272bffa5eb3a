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

  RowId operator()(std::uint64_t place) const {
    RowId row = scramble(place);
    while (row >= rows_) row = scramble(row);
    return row;
  }

 private:
  static constexpr std::size_t kFewestRounds = 3;
  // Two places keep their distance through a round with a chance of 2^-low_bits, so short digits take more rounds.
  static constexpr std::size_t kMixedBits = 15;

  std::uint64_t scramble(std::uint64_t number) const {
    const std::uint64_t low_mask = (std::uint64_t{1} << low_bits_) - 1;
    std::uint64_t low = number & low_mask;
    std::uint64_t high = number >> low_bits_;
    for (std::uint64_t round = 0; round < rounds_; ++round) {
      high += ((noise(2 * round, low) >> 32) * high_radix_) >> 32;
      high = std::min(high, high - high_radix_);  // Modulo the radix, with no branch to mispredict.
      low = (low + noise(2 * round + 1, high)) & low_mask;
    }
    return high << low_bits_ | low;
  }

  std::uint64_t noise(std::uint64_t stage, std::uint64_t digit) const { return key_.bits((stage << 32) + digit); }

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

Batch BatchPlan::batch(std::uint64_t step) const {
  const std::uint64_t begin = step % steps_per_epoch_ * batch_size_;
  return {step / steps_per_epoch_, {begin, begin + std::min(batch_size_, rows_ - begin)}};
}

std::uint64_t BatchPlan::samples_before(std::uint64_t step) const {
  const Batch next = batch(step);
  return next.epoch * rows_ + next.places.begin;
}

void BatchPlan::row_ids(std::uint64_t epoch, Range places, std::span<RowId> ids) const {
  ids = ids.first(places.size());
  std::iota(ids.begin(), ids.end(), places.begin);
  if (!shuffle_) return;
  const Permutation row_at(rows_, random_key(seed_, RandomUse::shuffle).fork(epoch));
  for (RowId& id : ids) id = row_at(id);
}

}  // namespace lockstep

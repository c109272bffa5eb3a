#include "train/balancer.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <queue>
#include <utility>

namespace lockstep {
namespace {

constexpr double kMinGain = 0.03;
constexpr double kMinStretchSeconds = 0.02;  // Several of the kernel's time slices, for a rank that shares its core.
constexpr std::size_t kLongStretchSteps = 256;
constexpr std::size_t kGrainsInEvenSlice = 64;

}  // namespace

Balancer::Balancer(const Partition& even)
    : even_(even), partition_(even), sums_(even.ranks()), squares_(even.ranks()) {}

void Balancer::start_from(std::span<const double> speeds) {
  std::vector<Cost> known;
  for (const double speed : speeds) known.push_back({1 / speed});
  if (Partition fastest = fastest_partition(known); gains(fastest, known, 0)) partition_ = std::move(fastest);
}

std::vector<Balancer::Cost> Balancer::costs() const {
  const auto steps = static_cast<double>(steps_);
  std::vector<Cost> all;
  for (std::size_t rank = 0; rank < sums_.size(); ++rank) {
    const double mean = sums_[rank] / steps;
    const double variance = std::max(squares_[rank] / steps - mean * mean, 0.0);
    const auto chunks = static_cast<double>(partition_.of(rank).size());
    all.push_back({mean / chunks, std::sqrt(variance / (steps - 1)) / chunks});
  }
  return all;
}

// Each grain goes to the rank that would finish it first.
Partition Balancer::fastest_partition(std::span<const Cost> costs) const {
  const std::size_t chunks = partition_.chunks();
  const std::size_t grain = std::max<std::size_t>(chunks / (kGrainsInEvenSlice * costs.size()), 1);
  const std::size_t max_grains = max_balanced_chunks(chunks, costs.size()) / grain;
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (std::size_t rank = 0; rank < costs.size(); ++rank) offers.emplace(2 * costs[rank].mean, rank);
  std::vector<std::size_t> grains(costs.size(), 1);
  for (std::size_t given = costs.size(); given < ceil_div(chunks, grain); ++given) {
    const std::size_t rank = offers.top().second;
    offers.pop();
    if (++grains[rank] < max_grains) offers.emplace(static_cast<double>(grains[rank] + 1) * costs[rank].mean, rank);
  }
  Partition partition{{0}};
  for (const std::size_t count : grains)
    partition.starts.push_back(std::min(partition.starts.back() + count * grain, chunks));
  return partition;
}

// Whether `other` beats the present partition by kMinGain, even with each cost moved `errors` standard errors against
// it. The even partition needs no such margin, since it is the likeliest to be right.
bool Balancer::gains(const Partition& other, std::span<const Cost> costs, double errors) const {
  double now = 0;
  double then = 0;
  for (std::size_t rank = 0; rank < costs.size(); ++rank) {
    const auto before = static_cast<double>(partition_.of(rank).size());
    const auto after = static_cast<double>(other.of(rank).size());
    const double cost = costs[rank].mean + (after > before ? errors : -errors) * costs[rank].error;
    now = std::max(now, cost * before);
    then = std::max(then, cost * after);
  }
  return then < (other == even_ ? 1 : 1 - kMinGain) * now;
}

bool Balancer::observe(std::span<const float> seconds) {
  constexpr double kErrors = 1.5;
  for (std::size_t rank = 0; rank < seconds.size(); ++rank) {
    sums_[rank] += seconds[rank];
    squares_[rank] += static_cast<double>(seconds[rank]) * seconds[rank];
  }
  if (++steps_ % min_steps_ != 0 || std::ranges::max(sums_) < kMinStretchSeconds) return false;

  const double step_seconds = std::ranges::max(sums_) / static_cast<double>(steps_);
  const std::vector<Cost> measured = costs();
  // Time is not always in proportion to the slice. After a move that did not pay, the next must wait longer,
  // and the move back does not make up for that.
  if (const std::optional<double> before = std::exchange(seconds_before_change_, {}))
    min_steps_ = std::clamp(step_seconds < *before ? min_steps_ / 2 : min_steps_ * 4, kFewestSteps, kLongStretchSteps);

  Partition best = fastest_partition(measured);
  if (!gains(best, measured, 0)) best = even_;
  const bool is_certain = gains(best, measured, kErrors);
  if (!is_certain && gains(best, measured, 0) && steps_ < kLongStretchSteps) return false;  // More steps will tell.

  const bool changes = is_certain && proposal_ && gains(*proposal_, measured, 0);
  proposal_ = is_certain && !changes ? std::optional(best) : std::nullopt;
  if (changes) {
    partition_ = std::move(best);
    seconds_before_change_ = step_seconds;
  }
  steps_ = 0;
  std::ranges::fill(sums_, 0);
  std::ranges::fill(squares_, 0);
  return changes;
}

}  // namespace lockstep

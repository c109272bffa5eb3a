#include "report/median.hpp"

#include <algorithm>

#include "kernels/random.hpp"

namespace lockstep {

RunningMedian::RunningMedian(std::size_t capacity) : capacity_(capacity) { sample_.reserve(capacity); }

void RunningMedian::add(double value) {
  ++seen_;
  if (sample_.size() < capacity_) {
    sample_.push_back(value);
  } else if (const std::uint64_t place = mix_bits(seen_) % seen_; place < capacity_) {
    sample_[place] = value;
  }
}

std::optional<double> RunningMedian::median() const {
  if (sample_.empty()) return {};
  std::vector<double> sorted = sample_;
  std::ranges::sort(sorted);
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

}  // namespace lockstep

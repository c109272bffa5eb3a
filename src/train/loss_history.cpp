#include "train/loss_history.hpp"

#include <algorithm>
#include <span>

namespace lockstep {

void LossHistory::add(std::uint64_t steps, double loss) {
  if (!points_.empty() && points_.back().steps == steps) points_.pop_back();
  points_.push_back({steps, loss});
}

std::optional<std::uint64_t> LossHistory::rising_since() const {
  constexpr std::size_t kEvaluations = 3;
  constexpr double kMinRise = 0.02;
  constexpr double kMinShareOfTheFirst = 0.01;  // A loss near 0 wavers by more than its size.
  if (points_.size() <= kEvaluations) return {};
  const Point lowest = std::ranges::min(points_, {}, &Point::loss);
  const std::span latest = std::span(points_).last(kEvaluations);
  const double rise = std::ranges::min(latest, {}, &Point::loss).loss - lowest.loss;
  const bool is_clear = rise > kMinRise * lowest.loss && rise > kMinShareOfTheFirst * points_.front().loss;
  return is_clear && latest.back().loss > latest.front().loss ? std::optional(lowest.steps) : std::nullopt;
}

// Over the run's last tenth. A loss near 0 keeps falling by large shares, so the fall must also show beside the
// first.
bool LossHistory::is_falling_fast() const {
  constexpr double kMinShareOfItself = 0.03;
  constexpr double kMinShareOfTheFirst = 0.01;
  if (points_.size() < 2) return false;
  const Point& last = points_.back();
  const double tenth = static_cast<double>(last.steps) / 10;
  const auto steps_since = [&](const Point& point) { return static_cast<double>(last.steps - point.steps); };
  const auto earlier = std::ranges::find_if(points_.rbegin(), points_.rend(),
                                            [&](const Point& point) { return steps_since(point) >= tenth; });
  if (earlier == points_.rend() || std::ranges::min(points_, {}, &Point::loss).loss < last.loss) return false;
  // From the lowest before, so that noise does not pass for a fall.
  const double before = std::ranges::min_element(earlier, points_.rend(), {}, &Point::loss)->loss;
  const double fall = (before - last.loss) * tenth / steps_since(*earlier);
  return fall > kMinShareOfItself * before && fall > kMinShareOfTheFirst * points_.front().loss;
}

}  // namespace lockstep

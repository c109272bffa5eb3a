#include "watch/straggler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr double kMinSeconds = 1;
constexpr double kMinShareOfRun = 0.1;

}  // namespace

std::optional<Straggler> find_straggler(std::span<const double> waited_seconds, double run_seconds) {
  if (waited_seconds.size() < 2) return {};
  // Time on the wire is in every rank's wait, and so not in the difference.
  std::vector<double> sorted(waited_seconds.begin(), waited_seconds.end());
  std::ranges::sort(sorted);
  const double seconds = sorted[sorted.size() / 2] - sorted.front();
  if (seconds < std::max(kMinSeconds, kMinShareOfRun * run_seconds)) return {};
  return Straggler{static_cast<int>(std::ranges::min_element(waited_seconds) - waited_seconds.begin()), "", seconds};
}

std::string describe_straggler(const Straggler& straggler, double run_seconds) {
  return fmt::format("straggler: rank {} on {} kept the others waiting for {} of {}", straggler.rank, straggler.host,
                     format_seconds(straggler.seconds), format_seconds(run_seconds));
}

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace lockstep {

/// The evaluation losses of a run.
class LossHistory {
 public:
  /// It replaces an earlier loss of the same step.
  void add(std::uint64_t steps, double loss);

  /// Whether more steps would clearly have helped.
  bool is_falling_fast() const;

  /// The steps of the lowest loss, if the latest few have all been clearly higher.
  std::optional<std::uint64_t> rising_since() const;

 private:
  struct Point {
    std::uint64_t steps;
    double loss;
  };
  std::vector<Point> points_;
};

}  // namespace lockstep

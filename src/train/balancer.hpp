#pragma once

#include <optional>
#include <span>
#include <vector>

#include "exchange/partition.hpp"

namespace lockstep {

/// Finds the partition at which all ranks take equally long. It is a pure function of the times that it is given, so
/// every rank finds the same.
///
/// A new slice size makes the back end build new matmul plans or CUDA graphs. So the balancer averages over stretches
/// of steps, and moves only when two stretches in a row show a gain that their noise does not explain.
class Balancer {
 public:
  /// There are more chunks than ranks. Each rank keeps one at least, so that it is still measured.
  explicit Balancer(const Partition& even);

  const Partition& partition() const { return partition_; }

  /// Before any step: begins with the partition that suits these speeds, one for each rank.
  void start_from(std::span<const double> speeds);

  /// Takes each rank's time for one step at the present partition. Returns whether that has changed.
  bool observe(std::span<const float> seconds);

 private:
  static constexpr std::size_t kFewestSteps = 8;

  /// A rank's seconds for one chunk, and the standard error of that.
  struct Cost {
    double mean = 0;
    double error = 0;
  };

  std::vector<Cost> costs() const;
  Partition fastest_partition(std::span<const Cost> costs) const;
  bool gains(const Partition& other, std::span<const Cost> costs, double errors) const;

  Partition even_;
  Partition partition_;
  std::optional<Partition> proposal_;  ///< Of the stretch before.
  std::optional<double> seconds_before_change_;
  std::size_t min_steps_ = kFewestSteps;  ///< Of a stretch.
  std::size_t steps_ = 0;
  std::vector<double> sums_;
  std::vector<double> squares_;
};

}  // namespace lockstep

#pragma once

#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "core/named_state.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// Sums the squares of the gradients of what learns. Batch norm's statistics travel among those, and stay out of it.
class GradientNorm {
 public:
  /// Measures only those `gradients`, which ascend.
  GradientNorm(const Network& network, std::span<const HeldRun> gradients, Backend& backend);

  /// Measures the gradients from `begin` on, which are complete, while they are still in the cache. Calls go backwards.
  void measure_from(std::size_t begin);

  /// Measures the rest, writes the sum of all squares, and starts afresh for the next step.
  void measure(float* squares);

 private:
  Backend& backend_;
  std::vector<HeldRun> runs_;
  Buffer run_squares_;
  std::size_t unmeasured_ = 0;  ///< How many of `runs_`, from the first, this step has yet to measure.
};

}  // namespace lockstep

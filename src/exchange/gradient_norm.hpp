#pragma once

#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// Sums the squares of the gradients of what learns. Batch norm's statistics travel among those, and stay out of it.
class GradientNorm {
 public:
  /// Over `parts` of the flat buffer.
  GradientNorm(const Network& network, std::span<const Range> parts, Backend& backend);

  /// Takes in those from `begin` on, which are whole, while they are still in the cache. Calls go backwards.
  void measure_from(std::span<const float> gradients, std::size_t begin);

  /// Takes in the rest, and ends the step.
  void measure(std::span<const float> gradients, float* squares);

 private:
  Backend& backend_;
  std::vector<Range> runs_;
  Buffer run_squares_;
  std::size_t unmeasured_ = 0;  ///< How many of `runs_`, from the first, this step has yet to measure.
};

}  // namespace lockstep

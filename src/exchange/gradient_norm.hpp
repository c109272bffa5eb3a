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

  void measure(std::span<const float> gradients, float* squares);

 private:
  Backend& backend_;
  std::vector<Range> runs_;
  Buffer run_squares_;
};

}  // namespace lockstep

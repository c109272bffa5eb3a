#pragma once

#include <cmath>
#include <numbers>
#include <span>

#include "kernels/random.hpp"

namespace lockstep {

/// By Box and Muller. In doubles, so that hosts whose maths libraries differ still round to the same floats.
inline void draw_normal(double stddev, RandomKey key, std::span<float> weights) {
  for (std::size_t at = 0; at < weights.size(); at += 2) {
    const double radius = stddev * std::sqrt(-2 * std::log(1.0 - key.uniform(at)));
    const double angle = 2 * std::numbers::pi * key.uniform(at + 1);
    weights[at] = static_cast<float>(radius * std::cos(angle));
    if (at + 1 < weights.size()) weights[at + 1] = static_cast<float>(radius * std::sin(angle));
  }
}

}  // namespace lockstep

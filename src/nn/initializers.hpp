#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "nn/graph.hpp"

namespace lockstep {

/// By Box and Muller. In doubles, so that hosts whose maths libraries differ still round to the same floats.
inline Initializer normal_values(double stddev) {
  return [stddev](RandomKey key, std::span<float> values) {
    for (std::size_t at = 0; at < values.size(); at += 2) {
      const double radius = stddev * std::sqrt(-2 * std::log(1.0 - key.uniform(at)));
      const double angle = 2 * std::numbers::pi * key.uniform(at + 1);
      values[at] = static_cast<float>(radius * std::cos(angle));
      if (at + 1 < values.size()) values[at + 1] = static_cast<float>(radius * std::sin(angle));
    }
  };
}

/// Within 1 / sqrt(inputs) of 0, as in PyTorch. A bias skips the numbers that its layer's weights have drawn.
inline Initializer uniform_values(std::size_t inputs, std::uint64_t skipped = 0) {
  return [bound = 1 / std::sqrt(static_cast<float>(inputs)), skipped](RandomKey key, std::span<float> values) {
    for (std::uint64_t drawn = skipped; float& value : values) value = (2 * key.uniform(drawn++) - 1) * bound;
  };
}

/// The starting values of a linear layer or a convolution: PyTorch's, or else normal weights and a bias of 0.
struct LayerStart {
  std::size_t fan_in;
  std::size_t weights;
  std::optional<double> stddev;

  Initializer weight() const { return stddev ? normal_values(*stddev) : uniform_values(fan_in); }
  Initializer bias() const { return stddev ? Initializer() : uniform_values(fan_in, weights); }
};

inline Initializer ones() {
  return [](RandomKey /*key*/, std::span<float> values) { std::ranges::fill(values, 1.0F); };
}

}  // namespace lockstep

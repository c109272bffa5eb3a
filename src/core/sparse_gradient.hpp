#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// The gradient of a weight matrix [outputs x features] that starts the flat buffers, for the features that a batch
/// has. Its time and memory follow the batch, whatever the feature count. It allocates only for the largest batch yet.
class SparseGradient {
 public:
  SparseGradient(std::size_t outputs, std::size_t all_features) : outputs_(outputs), all_features_(all_features) {}

  std::size_t outputs() const { return outputs_; }
  Range tensor() const { return {0, outputs_ * all_features_}; }
  std::size_t place_of(std::uint32_t feature, std::size_t output) const { return output * all_features_ + feature; }

  /// In the order of their first `add`; and `outputs` values for each.
  std::span<const std::uint32_t> features() const { return std::span(features_).first(count_); }
  std::span<const float> values() const { return std::span(values_).first(count_ * outputs_); }

  /// Empties it, with room for as many calls of `add`.
  void restart(std::size_t additions) {
    const std::size_t most = std::min(additions, all_features_);
    count_ = 0;
    slots_.assign(std::bit_ceil(4 * most + 2), 0);  // So empty that a first probe nearly always ends the search.
    hash_shift_ = 64 - std::countr_zero(slots_.size());
    features_.resize(most);
    values_.assign(most * outputs_, 0);
  }

  /// Adds `factor` times a value for each output to the gradient of `feature`.
  void add(std::uint32_t feature, float factor, const float* values) {
    float* const sums = &values_[find_or_insert(feature) * outputs_];
    for (std::size_t output = 0; output < outputs_; ++output) sums[output] += factor * values[output];
  }

 private:
  std::size_t find_or_insert(std::uint32_t feature) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    std::size_t slot = feature * kGoldenRatio >> hash_shift_;
    for (; slots_[slot] != 0; slot = (slot + 1) & (slots_.size() - 1)) {
      if (features_[slots_[slot] - 1] == feature) return slots_[slot] - 1;
    }
    features_[count_] = feature;
    slots_[slot] = static_cast<std::uint32_t>(++count_);
    return count_ - 1;
  }

  std::size_t outputs_;
  std::size_t all_features_;
  std::size_t count_ = 0;
  int hash_shift_ = 0;
  std::vector<std::uint32_t> slots_;  ///< A hash table of places in `features_`, from 1; 0 is free.
  std::vector<std::uint32_t> features_;
  std::vector<float> values_;
};

}  // namespace lockstep

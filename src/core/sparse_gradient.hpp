#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// A matrix of weights of which a batch touches few rows.
struct SparseTensor {
  Range range;  ///< In the flat buffers.
  std::size_t width = 0;

  std::size_t rows() const { return range.size() / width; }
  std::size_t start_of(std::uint32_t row) const { return range.begin + row * width; }
};

/// Its gradient, for the rows that a batch has. Time and memory follow the batch, whatever the tensor's size. It
/// allocates only for the largest batch yet.
class SparseGradient {
 public:
  explicit SparseGradient(SparseTensor tensor) : tensor_(tensor) {}

  const SparseTensor& tensor() const { return tensor_; }

  /// In the order of their first `add`; and `width` values for each.
  std::span<const std::uint32_t> rows() const { return std::span(rows_).first(count_); }
  std::span<const float> values() const { return std::span(values_).first(count_ * tensor_.width); }

  void clear() { count_ = 0; }

  /// Reserves room for that many more calls of `add`. After `clear`, it must come before any `add`.
  void make_room(std::size_t additions) {
    const std::size_t maximum = std::min(count_ + additions, tensor_.rows());
    rows_.resize(maximum);
    values_.resize(count_ * tensor_.width);
    values_.resize(maximum * tensor_.width);
    if (count_ > 0 && 4 * maximum < slots_.size()) return;
    slots_.assign(std::bit_ceil(4 * maximum + 2), 0);  // So empty that a first probe nearly always ends the search.
    hash_shift_ = 64 - std::countr_zero(slots_.size());
    for (std::uint32_t place = 0; place < count_; ++place) slot_of(rows_[place]) = place + 1;
  }

  /// Adds `factor` times `width` values to the gradient of `row`.
  void add(std::uint32_t row, float factor, const float* values) {
    std::uint32_t& slot = slot_of(row);
    if (slot == 0) {
      rows_[count_] = row;
      slot = static_cast<std::uint32_t>(++count_);
    }
    float* const sums = &values_[(slot - 1) * tensor_.width];
    for (std::size_t i = 0; i < tensor_.width; ++i) sums[i] += factor * values[i];
  }

 private:
  std::uint32_t& slot_of(std::uint32_t row) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    std::size_t slot = row * kGoldenRatio >> hash_shift_;
    while (slots_[slot] != 0 && rows_[slots_[slot] - 1] != row) slot = (slot + 1) & (slots_.size() - 1);
    return slots_[slot];
  }

  SparseTensor tensor_;
  std::size_t count_ = 0;
  int hash_shift_ = 0;
  std::vector<std::uint32_t> slots_;  ///< A hash table of places in `rows_`, from 1; 0 is free.
  std::vector<std::uint32_t> rows_;
  std::vector<float> values_;
};

}  // namespace lockstep

#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "backend/backend.hpp"
#include "core/sparse_gradient.hpp"

namespace lockstep {

/// Packs runs of touched weights, with their `Kinds` of state, into blocks for the back end's own formulas.
template <std::size_t Kinds>
class SparseUpdate {
 public:
  SparseUpdate(Backend& backend, const UpdateRule& rule, const GradientScaling* scaling, float* weights, float* moments)
      : backend_(backend), call_{rule, scaling}, weights_(weights), moments_(moments) {}

  // Rows are fetched well ahead, so that their cache misses overlap each other and the arithmetic.
  void apply(const SparseGradient& gradient) {
    constexpr std::size_t kAheadRows = 64;
    const SparseTensor tensor = gradient.tensor();
    const std::span<const std::uint32_t> rows = gradient.rows();
    call_.view.gradients = gradient.values().data();
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::size_t coming = tensor.start_of(rows[std::min(row + kAheadRows, rows.size() - 1)]);
      for (std::size_t column = 0; column < tensor.width; column += kRunFloats) {
        __builtin_prefetch(weights_ + coming + column, 0, 2);
        __builtin_prefetch(moments_ + (coming + column) * Kinds, 0, 2);
        const std::size_t begin = tensor.start_of(rows[row]) + column;
        pack({begin, begin + std::min(kRunFloats, tensor.width - column)});
      }
    }
    finish_block();
  }

 private:
  static constexpr std::size_t kRunFloats = kCacheLineFloats / 2;
  static constexpr std::size_t kBlockFloats = 128;

  // Whole runs and single weights are the usual ones, and a length that the compiler knows makes them much faster.
  template <class Copy>
  static void for_each_in(Range run, const Copy& copy) {
    if (run.size() == 1) return copy(0);
    if (run.size() == kRunFloats) {
#pragma omp simd
      for (std::size_t i = 0; i < kRunFloats; ++i) copy(i);
      return;
    }
    for (std::size_t i = 0; i < run.size(); ++i) copy(i);
  }

  void pack(Range run) {
    if (floats_ + run.size() > kBlockFloats) finish_block();
    for_each_in(run, [&, first = floats_](std::size_t i) {
      packed_[0][first + i] = weights_[run.begin + i];
      for (std::size_t kind = 0; kind != Kinds; ++kind)
        packed_[1 + kind][first + i] = moments_[(run.begin + i) * Kinds + kind];
    });
    floats_ += run.size();
    runs_[run_count_++] = run;
  }

  void finish_block() {
    call_.view = {{packed_[0].data(), floats_}, call_.view.gradients, packed_[1].data(), packed_[2].data()};
    backend_.run(call_);
    call_.view.gradients += std::exchange(floats_, 0);
    for (std::size_t first = 0; const Range run : std::span(runs_).first(std::exchange(run_count_, 0))) {
      for_each_in(run, [&](std::size_t i) {
        weights_[run.begin + i] = packed_[0][first + i];
        for (std::size_t kind = 0; kind != Kinds; ++kind)
          moments_[(run.begin + i) * Kinds + kind] = packed_[1 + kind][first + i];
      });
      first += run.size();
    }
  }

  Backend& backend_;
  op::Update call_;
  float* weights_;
  float* moments_;
  std::array<std::array<float, kBlockFloats>, 3> packed_{};
  std::array<Range, kBlockFloats> runs_;
  std::size_t run_count_ = 0;
  std::size_t floats_ = 0;
};

}  // namespace lockstep

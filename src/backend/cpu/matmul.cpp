#include "backend/cpu/matmul.hpp"

#include <utility>

#include "kernels/activation.hpp"

namespace lockstep {
namespace {

// bench/matmul.cpp measures the engines side by side, and is the evidence for this rule.
bool bf16_wins(const Matmul& matmul) {
  const std::size_t batch = matmul.left.transposed ? matmul.depth : matmul.rows;
  return matmul.right_storage != Storage::f16 && batch > 32 &&
         matmul.rows * matmul.columns * matmul.depth >= (1U << 19);
}

class MixedPrecisionMatmul final : public MatmulEngine {
 public:
  explicit MixedPrecisionMatmul(std::unique_ptr<MatmulEngine> bf16) : bf16_(std::move(bf16)) {}

  std::string name() const override { return fp32_->name() + ", " + bf16_->name(); }
  void multiply(const Matmul& matmul) override { (bf16_wins(matmul) ? bf16_ : fp32_)->multiply(matmul); }

 private:
  std::unique_ptr<MatmulEngine> bf16_;
  std::unique_ptr<MatmulEngine> fp32_ = make_blocked_matmul();
};

}  // namespace

Matmul Matmul::part(Range some_rows, Range some_columns) const {
  Matmul piece = *this;
  piece.rows = some_rows.size();
  piece.columns = some_columns.size();
  piece.left.data = left.at(some_rows.begin, 0);
  piece.right.data = right_at(0, some_columns.begin);
  piece.result = result_row(some_rows.begin) + some_columns.begin;
  piece.epilogue = epilogue.from(some_rows.begin, some_columns.begin, result_stride);
  return piece;
}

void apply_epilogue(const Matmul& matmul) {
  for (std::size_t row = 0; row < matmul.rows; ++row) {
    float* const result = matmul.result_row(row);
    const auto combine = [result, columns = matmul.columns](const float* others, auto function) {
      if (others == nullptr) return;
#pragma omp simd
      for (std::size_t at = 0; at < columns; ++at) result[at] = function(others[at], result[at]);
    };
    const auto plus = [](float other, float sum) { return sum + other; };
    const auto if_active = [](float test, float sum) { return where_active(test, sum); };
    const Epilogue epilogue = matmul.epilogue.from(row, 0, matmul.result_stride);
    combine(epilogue.bias, plus);
    combine(epilogue.applies_relu ? result : nullptr, if_active);
    combine(epilogue.relu_output, if_active);
  }
}

std::unique_ptr<MatmulEngine> make_fastest_bf16_matmul() {
  std::unique_ptr<MatmulEngine> bf16 = make_onednn_bf16_matmul();
  return bf16 ? std::make_unique<MixedPrecisionMatmul>(std::move(bf16)) : make_blocked_matmul();
}

}  // namespace lockstep

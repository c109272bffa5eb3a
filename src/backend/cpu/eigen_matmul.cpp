#include <Eigen/Core>
#include <algorithm>

#include "backend/cpu/matmul.hpp"
#include "core/memory.hpp"

namespace lockstep {
namespace {

using Eigen::Index;

// The blocks are fixed, not taken from the cache sizes, because their depth sets the order of the additions.
constexpr Index kBlockRows = 256;
constexpr Index kBlockColumns = 1056;
constexpr Index kBlockDepth = 256;

Index index(std::size_t size) { return static_cast<Index>(size); }

// Eigen's operator* takes large packing buffers from the heap on every call. The routine under it accepts ours.
class PackingBuffers : public Eigen::internal::level3_blocking<float, float> {
 public:
  PackingBuffers() {
    // Eigen computes the transpose of a row-major result, so its rows are our columns.
    m_mc = kBlockColumns;
    m_nc = kBlockRows;
    m_kc = kBlockDepth;
    m_blockA = memory_.floats().data();
    m_blockB = m_blockA + kBlockColumns * kBlockDepth;
  }

 private:
  Buffer memory_ = allocate_host((kBlockColumns + kBlockRows) * kBlockDepth * sizeof(float));
};

void clear_result(const Matmul& matmul) {
  if (matmul.columns == matmul.result_stride) {
    std::fill_n(matmul.result, matmul.rows * matmul.columns, 0.0F);
  } else {
    for (std::size_t row = 0; row < matmul.rows; ++row) std::fill_n(matmul.result_row(row), matmul.columns, 0.0F);
  }
}

void add_dot_products(const Matmul& matmul) {
  using Vector = Eigen::Map<const Eigen::VectorXf>;
  const Vector right(matmul.right.data, index(matmul.depth));
  for (std::size_t row = 0; row < matmul.rows; ++row) {
    *matmul.result_row(row) += Vector(matmul.left.at(row, 0), right.size()).dot(right);
  }
}

void add_scaled_rows(const Matmul& matmul) {
  for (std::size_t row = 0; row < matmul.rows; ++row) {
    float* const result = matmul.result_row(row);
    for (std::size_t step = 0; step < matmul.depth; ++step) {
      const float scale = *matmul.left.at(row, step);
      const float* const right = matmul.right.at(step, 0);
#pragma omp simd
      for (std::size_t column = 0; column < matmul.columns; ++column) result[column] += scale * right[column];
    }
  }
}

class EigenMatmul final : public MatmulEngine {
 public:
  std::string name() const override { return "Eigen"; }

  void multiply(const Matmul& matmul) override {
    if (!matmul.accumulate) clear_result(matmul);
    add_product(matmul);
    apply_epilogue(matmul);
  }

 private:
  void add_product(const Matmul& matmul) {
    // A layer with one output makes matmuls with vectors, for which packing would cost more than the arithmetic.
    if (matmul.right.transposed && matmul.columns == 1) return add_dot_products(matmul);
    if (!matmul.right.transposed && (matmul.rows == 1 || matmul.depth == 1)) return add_scaled_rows(matmul);
    if (matmul.left.transposed) return accumulate<Eigen::ColMajor, Eigen::RowMajor>(matmul);
    if (matmul.right.transposed) return accumulate<Eigen::RowMajor, Eigen::ColMajor>(matmul);
    accumulate<Eigen::RowMajor, Eigen::RowMajor>(matmul);
  }

  template <int LeftOrder, int RightOrder>
  void accumulate(const Matmul& matmul) {
    using Gemm = Eigen::internal::general_matrix_matrix_product<Index, float, LeftOrder, false, float, RightOrder,
                                                                false, Eigen::RowMajor, 1>;
    Gemm::run(index(matmul.rows), index(matmul.columns), index(matmul.depth), matmul.left.data,
              index(matmul.left.stride), matmul.right.data, index(matmul.right.stride), matmul.result, 1,
              index(matmul.result_stride), 1.0F, buffers_);
  }

  PackingBuffers buffers_;
};

}  // namespace

std::unique_ptr<MatmulEngine> make_eigen_matmul() { return std::make_unique<EigenMatmul>(); }

}  // namespace lockstep

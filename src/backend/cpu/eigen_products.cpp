#include <Eigen/Core>
#include <algorithm>

#include "backend/cpu/products.hpp"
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

void clear_result(const Product& product) {
  if (product.columns == product.result_stride) {
    std::fill_n(product.result, product.rows * product.columns, 0.0F);
  } else {
    for (std::size_t row = 0; row < product.rows; ++row) std::fill_n(product.result_row(row), product.columns, 0.0F);
  }
}

void add_dot_products(const Product& product) {
  using Vector = Eigen::Map<const Eigen::VectorXf>;
  const Vector right(product.right.data, index(product.depth));
  for (std::size_t row = 0; row < product.rows; ++row) {
    *product.result_row(row) += Vector(product.left.at(row, 0), right.size()).dot(right);
  }
}

void add_scaled_rows(const Product& product) {
  for (std::size_t row = 0; row < product.rows; ++row) {
    float* const result = product.result_row(row);
    for (std::size_t step = 0; step < product.depth; ++step) {
      const float scale = *product.left.at(row, step);
      const float* const right = product.right.at(step, 0);
#pragma omp simd
      for (std::size_t column = 0; column < product.columns; ++column) result[column] += scale * right[column];
    }
  }
}

class EigenProducts final : public Products {
 public:
  std::string name() const override { return "Eigen"; }

  void multiply(const Product& product) override {
    if (!product.accumulate) clear_result(product);
    // A layer with one output makes products with vectors, for which packing would cost more than the arithmetic.
    if (product.right.transposed && product.columns == 1) return add_dot_products(product);
    if (!product.right.transposed && (product.rows == 1 || product.depth == 1)) return add_scaled_rows(product);
    if (product.left.transposed) return accumulate<Eigen::ColMajor, Eigen::RowMajor>(product);
    if (product.right.transposed) return accumulate<Eigen::RowMajor, Eigen::ColMajor>(product);
    accumulate<Eigen::RowMajor, Eigen::RowMajor>(product);
  }

 private:
  template <int LeftOrder, int RightOrder>
  void accumulate(const Product& product) {
    using Gemm = Eigen::internal::general_matrix_matrix_product<Index, float, LeftOrder, false, float, RightOrder,
                                                                false, Eigen::RowMajor, 1>;
    Gemm::run(index(product.rows), index(product.columns), index(product.depth), product.left.data,
              index(product.left.stride), product.right.data, index(product.right.stride), product.result, 1,
              index(product.result_stride), 1.0F, buffers_);
  }

  PackingBuffers buffers_;
};

}  // namespace

std::unique_ptr<Products> make_eigen_products() { return std::make_unique<EigenProducts>(); }

}  // namespace lockstep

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

class EigenProducts final : public Products {
 public:
  std::string_view name() const override { return "Eigen"; }

  void multiply(const Product& product) override {
    if (!product.accumulate) {
      for (std::size_t row = 0; row < product.rows; ++row) std::fill_n(product.result_row(row), product.columns, 0.0F);
    }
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

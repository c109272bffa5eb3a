#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include "backend/cpu/one_thread.hpp"
#include "backend/cpu/products.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

dnnl_dim_t blas_size(std::size_t size) { return static_cast<dnnl_dim_t>(size); }
char layout(const Factor& factor) { return factor.transposed ? 'T' : 'N'; }

class OneDnnProducts final : public Products {
 public:
  std::string name() const override { return "oneDNN"; }

  void multiply(const Product& product) override {
    const OneThread one_thread;
    const dnnl_status_t status = dnnl_sgemm(
        layout(product.left), layout(product.right), blas_size(product.rows), blas_size(product.columns),
        blas_size(product.depth), 1, product.left.data, blas_size(product.left.stride), product.right.data,
        blas_size(product.right.stride), product.accumulate ? 1 : 0, product.result, blas_size(product.result_stride));
    if (status != dnnl_success) throw_error(FailureKind::internal, "dnnl_sgemm failed: {}", dnnl_status2str(status));
  }
};

}  // namespace

std::unique_ptr<Products> make_onednn_products() { return std::make_unique<OneDnnProducts>(); }

}  // namespace lockstep

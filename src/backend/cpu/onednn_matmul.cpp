#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/one_thread.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

dnnl_dim_t blas_size(std::size_t size) { return static_cast<dnnl_dim_t>(size); }
char layout(const Factor& factor) { return factor.transposed ? 'T' : 'N'; }

class OneDnnMatmul final : public MatmulEngine {
 public:
  std::string name() const override { return "oneDNN"; }

  void multiply(const Matmul& matmul) override {
    const OneThread one_thread;
    const dnnl_status_t status = dnnl_sgemm(
        layout(matmul.left), layout(matmul.right), blas_size(matmul.rows), blas_size(matmul.columns),
        blas_size(matmul.depth), 1, matmul.left.data, blas_size(matmul.left.stride), matmul.right.data,
        blas_size(matmul.right.stride), matmul.accumulate ? 1 : 0, matmul.result, blas_size(matmul.result_stride));
    if (status != dnnl_success) throw_error(FailureKind::internal, "dnnl_sgemm failed: {}", dnnl_status2str(status));
  }
};

}  // namespace

std::unique_ptr<MatmulEngine> make_onednn_matmul() { return std::make_unique<OneDnnMatmul>(); }

}  // namespace lockstep

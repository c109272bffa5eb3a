#include "backend/cuda/cublas_lt.hpp"

#include <dlfcn.h>

#include <string>

#include "backend/cuda/runtime.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

CublasLt load() {
  void* const library = open_nvidia_library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) refuse("the cuBLASLt that was loaded has no {}", name);
  };
  CublasLt calls{};
  bind(calls.status_name, "cublasLtGetStatusName");
  bind(calls.create, "cublasLtCreate");
  bind(calls.destroy, "cublasLtDestroy");
  bind(calls.create_layout, "cublasLtMatrixLayoutCreate");
  bind(calls.destroy_layout, "cublasLtMatrixLayoutDestroy");
  bind(calls.set_layout, "cublasLtMatrixLayoutSetAttribute");
  bind(calls.create_operation, "cublasLtMatmulDescCreate");
  bind(calls.destroy_operation, "cublasLtMatmulDescDestroy");
  bind(calls.set_operation, "cublasLtMatmulDescSetAttribute");
  bind(calls.create_preference, "cublasLtMatmulPreferenceCreate");
  bind(calls.destroy_preference, "cublasLtMatmulPreferenceDestroy");
  bind(calls.set_preference, "cublasLtMatmulPreferenceSetAttribute");
  bind(calls.find_algorithm, "cublasLtMatmulAlgoGetHeuristic");
  bind(calls.multiply, "cublasLtMatmul");
  return calls;
}

}  // namespace

const CublasLt& cublas_lt() {
  static const CublasLt calls = load();
  return calls;
}

void check_cublas(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) refuse("{} on the GPU for {}", kNotEnoughMemory, call);
  throw_error(FailureKind::internal, "{} failed with {}", call, cublas_lt().status_name(status));
}

}  // namespace lockstep

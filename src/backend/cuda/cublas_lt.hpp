#pragma once

#include <cublasLt.h>

#include <string_view>

namespace lockstep {

/// The calls of cuBLASLt. It is loaded on first use, so that the program starts quickly, and on hosts that lack it.
struct CublasLt {
  decltype(&cublasLtGetStatusName) status_name;
  decltype(&cublasLtCreate) create;
  decltype(&cublasLtDestroy) destroy;
  decltype(&cublasLtMatrixLayoutCreate) create_layout;
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout;
  decltype(&cublasLtMatmulDescCreate) create_operation;
  decltype(&cublasLtMatmulDescDestroy) destroy_operation;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation;
  decltype(&cublasLtMatmulPreferenceCreate) create_preference;
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) find_algorithm;
  decltype(&cublasLtMatmul) multiply;
};

/// Throws an `input` error if the library is missing.
const CublasLt& cublas_lt();

struct DestroyLtDescriptor {
  void operator()(cublasLtMatrixLayout_t layout) const { cublas_lt().destroy_layout(layout); }
  void operator()(cublasLtMatmulDesc_t operation) const { cublas_lt().destroy_operation(operation); }
  void operator()(cublasLtMatmulPreference_t preference) const { cublas_lt().destroy_preference(preference); }
};

void check_cublas(cublasStatus_t status, std::string_view call);

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "backend/tensor.hpp"

namespace lockstep {

/// A factor of a matmul. If `transposed`, memory holds its transpose. Either way, memory is row-major.
struct Factor {
  const float* data = nullptr;
  std::size_t stride = 0;
  bool transposed = false;

  const float* at(std::size_t row, std::size_t column) const {
    return data + (transposed ? column * stride + row : row * stride + column);
  }
};

/// result [rows x columns] = left [rows x depth] * right [depth x columns]. At most one factor is transposed.
struct Matmul {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  Factor left;
  Factor right;
  float* result = nullptr;
  std::size_t result_stride = 0;
  bool accumulate = false;                ///< Adds to the result instead of overwriting it.
  Storage right_storage = Storage::fp32;  ///< Only the thin engine and the one in bf16 take 16 bits.

  /// Like `right.at`, in any storage.
  const float* right_at(std::size_t row, std::size_t column) const {
    return advanced(right.data, right.transposed ? column * right.stride + row : row * right.stride + column,
                    right_storage);
  }
  float* result_row(std::size_t row) const { return result + row * result_stride; }
};

/// An engine for matrix multiplication. It computes on the caller's thread, and serves one thread at a time.
class MatmulEngine {
 public:
  virtual ~MatmulEngine() = default;

  virtual std::string name() const = 0;

  /// No size is zero.
  virtual void multiply(const Matmul& matmul) = 0;
};

using MatmulEngineFactory = std::unique_ptr<MatmulEngine> (*)();

std::unique_ptr<MatmulEngine> make_eigen_matmul();

/// Our own, for matmuls with one small side, or with weights in 16 bits.
std::unique_ptr<MatmulEngine> make_thin_matmul();

/// Null in a build without oneDNN.
std::unique_ptr<MatmulEngine> make_onednn_matmul();

/// It rounds its factors to bf16. Null without oneDNN, or if this processor would only emulate bf16.
std::unique_ptr<MatmulEngine> make_onednn_bf16_matmul();

/// Picks among the fp32 engines by a fixed rule, never by timing, so that results repeat bit for bit.
std::unique_ptr<MatmulEngine> make_fastest_matmul();

/// Like `make_fastest_matmul`, but in bf16 wherever that is faster.
std::unique_ptr<MatmulEngine> make_fastest_bf16_matmul();

}  // namespace lockstep

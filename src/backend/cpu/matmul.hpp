#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "backend/tensor.hpp"
#include "core/range.hpp"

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

/// What happens to a matmul's sums on their way to the result, in this order.
struct Epilogue {
  const float* bias = nullptr;  ///< One for each column.
  bool applies_relu = false;
  const float* relu_output = nullptr;  ///< Laid out like the result, which becomes the gradient before that ReLU.

  /// For the part of a result that starts there.
  Epilogue from(std::size_t row, std::size_t column, std::size_t stride) const {
    const auto moved = [](const float* data, std::size_t by) { return data == nullptr ? nullptr : data + by; };
    return {moved(bias, column), applies_relu, moved(relu_output, row * stride + column)};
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
  Storage right_storage = Storage::fp32;  ///< Eigen takes only fp32.
  Epilogue epilogue;

  /// Like `right.at`, in any storage.
  const float* right_at(std::size_t row, std::size_t column) const {
    return advanced(right.data, right.transposed ? column * right.stride + row : row * right.stride + column,
                    right_storage);
  }
  float* result_row(std::size_t row) const { return result + row * result_stride; }

  /// The matmul that gives that part of the result.
  Matmul part(Range some_rows, Range some_columns) const;
};

/// For an engine that has left the plain sums in the result.
void apply_epilogue(const Matmul& matmul);

/// An engine for matrix multiplication. It computes on the caller's thread, and serves one thread at a time.
class MatmulEngine {
 public:
  virtual ~MatmulEngine() = default;

  virtual std::string name() const = 0;

  /// No size is zero.
  virtual void multiply(const Matmul& matmul) = 0;
};

using MatmulEngineFactory = std::unique_ptr<MatmulEngine> (*)();

/// The plain one, which the others are tested against.
std::unique_ptr<MatmulEngine> make_eigen_matmul();

/// Our own, for all shapes and storages. It never picks a method by timing, so results repeat bit for bit.
std::unique_ptr<MatmulEngine> make_blocked_matmul();

/// It rounds its factors to bf16. Null without oneDNN, or if this processor would only emulate bf16.
std::unique_ptr<MatmulEngine> make_onednn_bf16_matmul();

/// In bf16 wherever that is faster, and otherwise `make_blocked_matmul`.
std::unique_ptr<MatmulEngine> make_fastest_bf16_matmul();

}  // namespace lockstep

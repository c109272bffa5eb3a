#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace lockstep {

/// A factor of a product. If `transposed`, memory holds its transpose. Either way, memory is row-major.
struct Factor {
  const float* data = nullptr;
  std::size_t stride = 0;
  bool transposed = false;

  const float* at(std::size_t row, std::size_t column) const {
    return data + (transposed ? column * stride + row : row * stride + column);
  }
};

/// result [rows x columns] = left [rows x depth] * right [depth x columns]. At most one factor is transposed.
struct Product {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  Factor left;
  Factor right;
  float* result = nullptr;
  std::size_t result_stride = 0;
  bool accumulate = false;  ///< Adds to the result instead of overwriting it.

  float* result_row(std::size_t row) const { return result + row * result_stride; }
};

/// An engine for matrix products. It computes on the caller's thread, and serves one thread at a time.
class Products {
 public:
  virtual ~Products() = default;

  virtual std::string name() const = 0;

  /// No size is zero.
  virtual void multiply(const Product& product) = 0;
};

using ProductsFactory = std::unique_ptr<Products> (*)();

std::unique_ptr<Products> make_eigen_products();

/// Our own, for products with one small side.
std::unique_ptr<Products> make_thin_products();

/// Null in a build without oneDNN.
std::unique_ptr<Products> make_onednn_products();

/// It rounds its factors to bf16. Null without oneDNN, or if this processor would only emulate bf16.
std::unique_ptr<Products> make_onednn_bf16_products();

/// Picks among the fp32 engines by a fixed rule, never by timing, so that results repeat bit for bit.
std::unique_ptr<Products> make_fastest_products();

/// The same, but in bf16 wherever that is faster.
std::unique_ptr<Products> make_fastest_bf16_products();

}  // namespace lockstep

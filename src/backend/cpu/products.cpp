#include "backend/cpu/products.hpp"

#include <utility>

// bench/products.cpp measures the engines side by side, and is the evidence for the rules here.

namespace lockstep {
namespace {

using Rule = bool (*)(const Product&);

std::size_t multiply_adds(const Product& product) { return product.rows * product.columns * product.depth; }
std::size_t batch_of(const Product& product) { return product.left.transposed ? product.depth : product.rows; }

bool bf16_wins(const Product& product) { return batch_of(product) > 32 && multiply_adds(product) >= (1U << 19); }

// The libraries pack the weights in the forward pass. Backward, they lose only once those no longer fit the cache.
bool thin_wins(const Product& product) {
  const std::size_t batch = batch_of(product);
  const std::size_t weights = multiply_adds(product) / batch;
  if (product.right.transposed) return batch >= 16 && batch <= 256 && weights >= (1U << 17);
  return batch <= 48 && weights >= (1U << 19);
}

// Below this, oneDNN's set-up costs more than its kernels gain.
bool is_large(const Product& product) { return multiply_adds(product) >= (1U << 16); }

// With AVX2, oneDNN gains on a small batch by not packing the factors. That turns into a loss when it walks down
// the right factor in strides of whole KiB, which all fall into the same few cache sets.
[[maybe_unused]] bool onednn_wins_with_avx2(const Product& product) {
  if (!is_large(product)) return false;
  if (product.right.transposed) return product.rows <= 128;
  constexpr double kPacksBelow = 0.0038;  // From nocopy_checker_avx2 in oneDNN's gemm_driver.cpp.
  const bool packs = 1 / static_cast<double>(product.rows) + 1 / static_cast<double>(product.columns) < kPacksBelow;
  return packs || product.right.stride * sizeof(float) % 1024 != 0;
}

/// Where oneDNN beats Eigen on this processor; null for nowhere.
Rule onednn_rule() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw")) return is_large;  // Eigen has only the build's baseline instructions.
  if (__builtin_cpu_supports("avx2")) return onednn_wins_with_avx2;
#endif
  return nullptr;
}

/// One engine where its rule says so, and otherwise another.
class Either final : public Products {
 public:
  Either(std::unique_ptr<Products> first, Rule first_wins, std::unique_ptr<Products> second)
      : first_(std::move(first)), first_wins_(first_wins), second_(std::move(second)) {}

  std::string name() const override { return second_->name() + ", " + first_->name(); }
  void multiply(const Product& product) override { (first_wins_(product) ? first_ : second_)->multiply(product); }

 private:
  std::unique_ptr<Products> first_;
  Rule first_wins_;
  std::unique_ptr<Products> second_;
};

std::unique_ptr<Products> prefer(std::unique_ptr<Products> first, Rule first_wins, std::unique_ptr<Products> second) {
  if (!first || first_wins == nullptr) return second;
  return std::make_unique<Either>(std::move(first), first_wins, std::move(second));
}

}  // namespace

std::unique_ptr<Products> make_fastest_products() {
  return prefer(make_thin_products(), thin_wins, prefer(make_onednn_products(), onednn_rule(), make_eigen_products()));
}

std::unique_ptr<Products> make_fastest_bf16_products() {
  return prefer(make_onednn_bf16_products(), bf16_wins, make_fastest_products());
}

}  // namespace lockstep

#include "backend/cpu/products.hpp"

#include <utility>

// bench/products.cpp measures the engines side by side, and is the evidence for the rules here.

namespace lockstep {
namespace {

using Rule = bool (*)(const Product&);

// Below this, oneDNN's set-up costs more than its kernels gain.
bool is_large(const Product& product) { return product.rows * product.columns * product.depth >= (1U << 16); }

// With AVX2, oneDNN gains on a small batch by not packing the factors. That turns into a loss when it walks down
// the right factor in strides of whole KiB, which all fall into the same few cache sets.
[[maybe_unused]] bool onednn_wins_with_avx2(const Product& product) {
  if (!is_large(product)) return false;
  if (product.right.transposed) return product.rows <= 128;
  constexpr double kPacksBelow = 0.0038;  // From nocopy_checker_avx2 in oneDNN's gemm_driver.cpp.
  const bool packs = 1 / static_cast<double>(product.rows) + 1 / static_cast<double>(product.columns) < kPacksBelow;
  return packs || product.right.stride * sizeof(float) % 1024 != 0;
}

/// Where oneDNN wins on this processor; null for nowhere.
Rule onednn_rule() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw")) return is_large;  // Eigen has only the build's baseline instructions.
  if (__builtin_cpu_supports("avx2")) return onednn_wins_with_avx2;
#endif
  return nullptr;
}

class FastestProducts final : public Products {
 public:
  FastestProducts(std::unique_ptr<Products> onednn, Rule onednn_wins)
      : onednn_(std::move(onednn)), onednn_wins_(onednn_wins) {}

  std::string_view name() const override { return "Eigen and oneDNN"; }

  void multiply(const Product& product) override { (onednn_wins_(product) ? onednn_ : eigen_)->multiply(product); }

 private:
  std::unique_ptr<Products> eigen_ = make_eigen_products();
  std::unique_ptr<Products> onednn_;
  Rule onednn_wins_;
};

}  // namespace

std::unique_ptr<Products> make_fastest_products() {
  std::unique_ptr<Products> onednn = make_onednn_products();
  const Rule rule = onednn_rule();
  if (!onednn || rule == nullptr) return make_eigen_products();
  return std::make_unique<FastestProducts>(std::move(onednn), rule);
}

}  // namespace lockstep

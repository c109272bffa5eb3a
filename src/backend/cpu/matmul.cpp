#include "backend/cpu/matmul.hpp"

#include <utility>

// bench/matmul.cpp measures the engines side by side, and is the evidence for the rules here.

namespace lockstep {
namespace {

using Rule = bool (*)(const Matmul&);

std::size_t multiply_adds(const Matmul& matmul) { return matmul.rows * matmul.columns * matmul.depth; }
std::size_t batch_of(const Matmul& matmul) { return matmul.left.transposed ? matmul.depth : matmul.rows; }

bool bf16_wins(const Matmul& matmul) {
  return matmul.right_storage != Storage::f16 && batch_of(matmul) > 32 && multiply_adds(matmul) >= (1U << 19);
}

// The libraries pack the weights in the forward pass. Backward, they lose only once those no longer fit the cache.
bool thin_wins(const Matmul& matmul) {
  if (matmul.right_storage != Storage::fp32) return true;
  const std::size_t batch = batch_of(matmul);
  const std::size_t weights = multiply_adds(matmul) / batch;
  if (matmul.right.transposed) return batch >= 16 && batch <= 256 && weights >= (1U << 17);
  return batch <= 48 && weights >= (1U << 19);
}

// Below this, oneDNN's set-up costs more than its kernels gain.
bool is_large(const Matmul& matmul) { return multiply_adds(matmul) >= (1U << 16); }

// With AVX2, oneDNN gains on a small batch by not packing the factors. That turns into a loss when it walks down
// the right factor in strides of whole KiB, which all fall into the same few cache sets.
[[maybe_unused]] bool onednn_wins_with_avx2(const Matmul& matmul) {
  if (!is_large(matmul)) return false;
  if (matmul.right.transposed) return matmul.rows <= 128;
  constexpr double kPacksBelow = 0.0038;  // From nocopy_checker_avx2 in oneDNN's gemm_driver.cpp.
  const bool packs = 1 / static_cast<double>(matmul.rows) + 1 / static_cast<double>(matmul.columns) < kPacksBelow;
  return packs || matmul.right.stride * sizeof(float) % 1024 != 0;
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
class Either final : public MatmulEngine {
 public:
  Either(std::unique_ptr<MatmulEngine> first, Rule first_wins, std::unique_ptr<MatmulEngine> second)
      : first_(std::move(first)), first_wins_(first_wins), second_(std::move(second)) {}

  std::string name() const override { return second_->name() + ", " + first_->name(); }
  void multiply(const Matmul& matmul) override { (first_wins_(matmul) ? first_ : second_)->multiply(matmul); }

 private:
  std::unique_ptr<MatmulEngine> first_;
  Rule first_wins_;
  std::unique_ptr<MatmulEngine> second_;
};

std::unique_ptr<MatmulEngine> prefer(std::unique_ptr<MatmulEngine> first, Rule first_wins,
                                     std::unique_ptr<MatmulEngine> second) {
  if (!first || first_wins == nullptr) return second;
  return std::make_unique<Either>(std::move(first), first_wins, std::move(second));
}

}  // namespace

std::unique_ptr<MatmulEngine> make_fastest_matmul() {
  return prefer(make_thin_matmul(), thin_wins, prefer(make_onednn_matmul(), onednn_rule(), make_eigen_matmul()));
}

std::unique_ptr<MatmulEngine> make_fastest_bf16_matmul() {
  return prefer(make_onednn_bf16_matmul(), bf16_wins, make_fastest_matmul());
}

}  // namespace lockstep

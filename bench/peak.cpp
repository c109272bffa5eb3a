// Prints the fp32 multiply-add peak of one core, in GFLOP/s. Under mpirun, all ranks' cores are measured at once.

#include <algorithm>
#include <array>
#include <cstdio>

#include "core/clock.hpp"

namespace {

constexpr int kChains = 12;  // Enough to hide the latency on two pipes, and few enough for 16 registers.
constexpr int kSteps = 20'000'000;

template <class Vector>
[[gnu::always_inline]] inline double gigaflops() {
  volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  Vector chains[kChains];
  for (Vector& chain : chains) chain = Vector{} + opaque;
  const double start = lockstep::now_seconds();
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& chain : chains) chain = chain * half + half;
  }
  for (const Vector& chain : chains) opaque = chain[0];
  return 2.0 * kChains * kSteps * sizeof(Vector) / sizeof(float) / (lockstep::now_seconds() - start) / 1e9;
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double with_avx512() { return gigaflops<float __attribute__((vector_size(64)))>(); }
double with_widest_vectors() {
  return __builtin_cpu_supports("avx512f") ? with_avx512() : gigaflops<float __attribute__((vector_size(32)))>();
}
#else
double with_widest_vectors() { return gigaflops<float __attribute__((vector_size(16)))>(); }
#endif

}  // namespace

int main() {
  std::array<double, 5> rounds{};
  std::ranges::generate(rounds, with_widest_vectors);
  std::printf("%.1f\n", std::ranges::max(rounds));
}

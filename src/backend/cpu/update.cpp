#include "backend/cpu/cpu_backend_class.hpp"

namespace lockstep {
namespace {

// `rule` is a copy, so that the compiler knows that no store changes it.
void update_part(UpdateRule rule, float scale, const UpdateView& view, Range part) {
  float* const weights = view.weights.data();
  const float* const gradients = view.gradients;
  float* const first = view.first_moment;
  float* const second = view.second_moment;
  switch (rule.kind) {
    case UpdateKind::sgd:
#pragma omp simd
      for (std::size_t at = part.begin; at < part.end; ++at) sgd_update(rule, scale * gradients[at], weights[at]);
      break;
    case UpdateKind::sgd_momentum:
#pragma omp simd
      for (std::size_t at = part.begin; at < part.end; ++at) {
        sgd_momentum_update(rule, scale * gradients[at], weights[at], first[at]);
      }
      break;
    case UpdateKind::adam:
#pragma omp simd
      for (std::size_t at = part.begin; at < part.end; ++at) {
        adam_update(rule, scale * gradients[at], weights[at], first[at], second[at]);
      }
      break;
  }
}

}  // namespace

void CpuBackend::decide(const StepSums* sums, const GateRule& rule, Gate* gate) { decide_gate(*sums, rule, *gate); }

void CpuBackend::update(const UpdateRule& rule, const Gate* gate, const UpdateView& view) {
  if (gate->poisoned) return;
  const Loop loop{view.weights.size(), rule.kind == UpdateKind::adam ? 4U : 1U, kCacheLineFloats};
  team_.run(loop, [&](Range part) { update_part(rule, gate->scale, view, part); });
}

}  // namespace lockstep

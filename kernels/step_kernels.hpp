#pragma once

// The GPU's kernels that end a step. What changes from step to step reaches them through memory, so that one CUDA graph
// serves all steps.

#include "kernels/gradient_scaling.hpp"
#include "kernels/grid.hpp"
#include "kernels/pack.hpp"
#include "kernels/update.hpp"

namespace lockstep {

/// Shows the host that the GPU has got this far. See `DeviceGauge`.
struct TickKernel : ThreadPerItem {
  std::uint64_t* ticks;
  volatile std::uint64_t* shown;  ///< In the host's memory.
  bool parks;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t /*only*/) const { *shown = 2 * ++*ticks + (parks ? 1 : 0); }
};

struct ScalingKernel : ThreadPerItem {
  const StepSums* sums;
  float clip_norm;
  GradientScaling* scaling;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t /*only*/) const { compute_scaling(*sums, clip_norm, *scaling); }
};

/// An item is a pack.
struct UpdateKernel : ThreadPerItem {
  const UpdateRule* rule;
  const GradientScaling* scaling;
  std::size_t size;
  const float* gradients;
  float* weights;
  float* first_moment;  ///< Each moment is null if the rule has none, as is the copy in bf16.
  float* second_moment;
  Out rounded_weights;

  PackAccess access() const {
    return access_for(size, {rounded_weights}, {gradients, weights, first_moment, second_moment});
  }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    if (scaling->skips_update) return;
    const PackPlace at = packs.place(item, size);
    const UpdateRule own = *rule;
    const Pack gradient = packs.load(gradients, at) * scaling->scale;
    Pack weight = packs.load(weights, at);
    Pack first = first_moment != nullptr ? packs.load(first_moment, at) : Pack{};
    Pack second = second_moment != nullptr ? packs.load(second_moment, at) : Pack{};
    for (unsigned i = 0; i < kPack; ++i) update(own, gradient[i], weight.values[i], first.values[i], second.values[i]);
    packs.store(weights, at, weight);
    if (first_moment != nullptr) packs.store(first_moment, at, first);
    if (second_moment != nullptr) packs.store(second_moment, at, second);
    if (rounded_weights.data != nullptr) packs.store(rounded_weights, at, weight);
  }

  LOCKSTEP_HOST_DEVICE static void update(const UpdateRule& rule, float gradient, float& weight, float& first,
                                          float& second) {
    switch (rule.kind) {
      case UpdateKind::sgd:
        return sgd_update(rule, gradient, weight);
      case UpdateKind::sgd_momentum:
        return sgd_momentum_update(rule, gradient, weight, first);
      case UpdateKind::sgd_nesterov:
        return sgd_nesterov_update(rule, gradient, weight, first);
      case UpdateKind::adam:
        return adam_update(rule, gradient, weight, first, second);
      case UpdateKind::ftrl:
        return ftrl_update(rule, gradient, weight, first, second);
    }
  }
};

/// An item is one value.
struct UpdateStatisticsKernel : ThreadPerItem {
  const GradientScaling* scaling;
  const float* sums;
  float kept;
  float share;
  float offset;
  float* values;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    if (!scaling->skips_update) values[at] = kept * values[at] + share * sums[at] + offset;
  }
};

}  // namespace lockstep

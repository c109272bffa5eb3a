#include <algorithm>

#include "backend/cpu/cpu_backend_class.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kBlockFloats = 64;
constexpr std::size_t kAheadFloats = 512;

// `rule` is a copy, so that the compiler knows that no store changes it.
void update_part(UpdateRule rule, float scale, const op::UpdateView& view, Range part) {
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
    case UpdateKind::sgd_nesterov:
#pragma omp simd
      for (std::size_t at = part.begin; at < part.end; ++at) {
        sgd_nesterov_update(rule, scale * gradients[at], weights[at], first[at]);
      }
      break;
    case UpdateKind::adam:
#pragma omp simd
      for (std::size_t at = part.begin; at < part.end; ++at) {
        adam_update(rule, scale * gradients[at], weights[at], first[at], second[at]);
      }
      break;
    case UpdateKind::ftrl:
#pragma omp simd
      for (std::size_t at = part.begin; at < part.end; ++at) {
        ftrl_update(rule, scale * gradients[at], weights[at], first[at], second[at]);
      }
      break;
  }
}

// The processor's own prefetching keeps too few of these four streams in flight.
void fetch_ahead(const op::UpdateView& view, std::size_t begin, std::size_t end) {
  for (std::size_t at = begin + kAheadFloats; at < std::min(begin + kAheadFloats + kBlockFloats, end);
       at += kCacheLineFloats) {
    __builtin_prefetch(&view.weights[at], 1);
    __builtin_prefetch(&view.gradients[at]);
    if (view.first_moment != nullptr) __builtin_prefetch(&view.first_moment[at], 1);
    if (view.second_moment != nullptr) __builtin_prefetch(&view.second_moment[at], 1);
  }
}

}  // namespace

void CpuBackend::compute(const op::ComputeScaling& call) { compute_scaling(*call.sums, call.clip_norm, *call.scaling); }

void CpuBackend::compute(const op::Update& call) {
  if (call.scaling->skips_update) return;
  const op::UpdateView& view = call.view;
  const ParallelLoop loop{view.weights.size(), view.second_moment != nullptr ? 4U : 1U, kCacheLineFloats};
  team_.run(loop, [&](Range part) {
    for (std::size_t begin = part.begin; begin < part.end; begin += kBlockFloats) {
      fetch_ahead(view, begin, part.end);
      update_part(call.rule, call.scaling->scale, view, {begin, std::min(begin + kBlockFloats, part.end)});
    }
  });
}

void CpuBackend::compute(const op::UpdateStatistics& call) {
  if (call.scaling->skips_update) return;
  for (std::size_t at = 0; at < call.values.size(); ++at) {
    call.values[at] = call.kept * call.values[at] + call.share * call.sums[at] + call.offset;
  }
}

}  // namespace lockstep

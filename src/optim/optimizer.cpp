#include "optim/optimizer.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "core/sparse_gradient.hpp"

namespace lockstep {
namespace {

UpdateKind update_kind(const OptimizerOptions& options) {
  if (options.kind == OptimizerKind::ftrl) return UpdateKind::ftrl;
  if (options.kind != OptimizerKind::sgd) return UpdateKind::adam;
  if (options.nesterov) return UpdateKind::sgd_nesterov;
  return options.momentum > 0 ? UpdateKind::sgd_momentum : UpdateKind::sgd;
}

}  // namespace

double weight_decay_of(const OptimizerOptions& options) {
  return options.weight_decay.value_or(options.kind == OptimizerKind::adamw ? 0.01 : 0);
}

Optimizer::Optimizer(const OptimizerOptions& options, std::span<const ParameterRun> runs, std::span<const Range> owned,
                     Backend& backend, MemoryBudget& memory)
    : options_(options), kind_(update_kind(options)), backend_(backend) {
  std::size_t floats = 0;
  for (const Range part : owned) {
    for (const ParameterRun& run : runs) {
      const Range shared = overlap(run.range, part);
      if (!shared.empty()) segments_.push_back({{shared, run.role}, floats + shared.begin - part.begin});
    }
    floats += part.size();
  }
  const std::size_t bytes = floats * sizeof(float);
  memory.reserve(static_cast<double>(bytes) * static_cast<double>(state_names().size()), "the optimizer's state");
  while (moments_.size() < state_names().size()) moments_.push_back(backend.allocate(bytes));
}

// As PyTorch calls them, where it has the optimizer.
std::span<const std::string_view> Optimizer::state_names() const {
  static constexpr auto kAdam = std::to_array<std::string_view>({"exp_avg", "exp_avg_sq"});
  static constexpr auto kMomentum = std::to_array<std::string_view>({"momentum_buffer"});
  static constexpr auto kFtrl = std::to_array<std::string_view>({"linear", "gradient_squares"});
  if (kind_ == UpdateKind::ftrl) return kFtrl;
  if (kind_ == UpdateKind::adam) return kAdam;
  return std::span(kMomentum).first(kind_ == UpdateKind::sgd ? 0 : 1);
}

UpdateRule Optimizer::rule_at(std::uint64_t step, double learning_rate) const {
  UpdateRule rule{.kind = kind_,
                  .step_size = static_cast<float>(learning_rate),
                  .momentum = static_cast<float>(options_.momentum),
                  .l1 = static_cast<float>(options_.l1),
                  .l2 = static_cast<float>(options_.l2)};
  if (options_.kind == OptimizerKind::adamw) {
    rule.weight_factor = static_cast<float>(1 - learning_rate * weight_decay_of(options_));
  } else {
    rule.coupled_decay = static_cast<float>(weight_decay_of(options_));
  }
  if (kind_ == UpdateKind::adam) {
    const auto updates = static_cast<double>(step + 1);
    const auto [beta1, beta2] = options_.betas;
    rule.one_less_beta1 = static_cast<float>(1 - beta1);
    rule.beta2 = static_cast<float>(beta2);
    rule.one_less_beta2 = static_cast<float>(1 - beta2);
    rule.epsilon = static_cast<float>(options_.epsilon);
    rule.step_size = static_cast<float>(learning_rate / (1 - std::pow(beta1, updates)));
    rule.deviation_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, updates)));
  }
  return rule;
}

void Optimizer::update(std::uint64_t step, double learning_rate, const Gate* gate, std::span<float> weights,
                       std::span<const float> gradients, const SparseGradient* sparse) {
  const UpdateRule rule = rule_at(step, learning_rate);
  if (kind_ == UpdateKind::ftrl && !std::isnormal(rule.step_size)) return;  // Its formula divides by the rate.
  if (sparse != nullptr) update_sparse(rule, gate, weights, *sparse);
  const std::size_t dense_begin = sparse != nullptr ? sparse->tensor().end : 0;
  UpdateRule without_decay = rule;
  without_decay.coupled_decay = 0;
  without_decay.weight_factor = 1;
  for (const Segment& segment : segments_) {
    if (!is_learnt(segment.role)) continue;
    const Range range = overlap(segment.range, {dense_begin, weights.size()});
    const auto moment = [&](std::size_t index) {
      return index < moments_.size()
                 ? moments_[index].floats().data() + segment.state_offset + (range.begin - segment.range.begin)
                 : nullptr;
    };
    backend_.run(op::Update{segment.role == Role::vector ? without_decay : rule,
                            gate,
                            {slice(weights, range), gradients.data() + range.begin, moment(0), moment(1)}});
  }
}

void Optimizer::update_statistics(std::size_t samples, const Gate* gate, std::span<float> weights,
                                  std::span<const float> sums) {
  constexpr float kMomentum = 0.1F;  // As in PyTorch.
  if (samples == 0) return;
  for (const Segment& segment : segments_) {
    const std::span<float> values = slice(weights, segment.range);
    const float* const own_sums = sums.data() + segment.range.begin;
    if (segment.role == Role::statistic)
      backend_.run(
          op::UpdateStatistics{gate, values, own_sums, 1 - kMomentum, kMomentum / static_cast<float>(samples)});
    if (segment.role == Role::counter)
      backend_.run(op::UpdateStatistics{.gate = gate, .values = values, .sums = own_sums, .offset = 1});
  }
}

// Packs the touched weights and their state, a block at a time, for the back end's own formulas. A block is large
// enough for its cache misses to overlap, and small enough to be in the cache when it is written back.
void Optimizer::update_sparse(const UpdateRule& rule, const Gate* gate, std::span<float> weights,
                              const SparseGradient& gradient) {
  constexpr std::size_t kBlockFloats = 256;
  std::array<std::size_t, kBlockFloats> places{};
  std::array<std::array<float, kBlockFloats>, 3> packed{};
  const std::size_t planes = 1 + moments_.size();
  std::array<std::span<float>, 3> whole{weights};
  for (std::size_t plane = 1; plane < planes; ++plane) whole[plane] = state(plane - 1);
  const auto block = [&](std::size_t plane) { return plane < planes ? packed[plane].data() : nullptr; };

  std::span<const float> values = gradient.values();
  for (std::size_t feature = 0, output = 0; !values.empty();) {
    const std::size_t count = std::min(kBlockFloats, values.size());
    for (std::size_t i = 0; i < count; ++i) {
      places[i] = gradient.place_of(gradient.features()[feature], output);
      for (std::size_t plane = 0; plane < planes; ++plane) __builtin_prefetch(&whole[plane][places[i]], 0, 2);
      if (++output < gradient.outputs()) continue;
      output = 0;
      ++feature;
    }
    for (std::size_t plane = 0; plane < planes; ++plane) {
      for (std::size_t i = 0; i < count; ++i) packed[plane][i] = whole[plane][places[i]];
    }
    backend_.run(op::Update{rule, gate, {{block(0), count}, values.data(), block(1), block(2)}});
    for (std::size_t plane = 0; plane < planes; ++plane) {
      for (std::size_t i = 0; i < count; ++i) whole[plane][places[i]] = packed[plane][i];
    }
    values = values.subspan(count);
  }
}

}  // namespace lockstep

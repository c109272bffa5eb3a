#include "optim/optimizer.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "optim/sparse_update.hpp"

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

std::span<const std::string_view> state_names_of(const OptimizerOptions& options) {
  static constexpr auto kAdam = std::to_array<std::string_view>({"exp_avg", "exp_avg_sq"});
  static constexpr auto kMomentum = std::to_array<std::string_view>({"momentum_buffer"});
  static constexpr auto kFtrl = std::to_array<std::string_view>({"linear", "gradient_squares"});
  const UpdateKind kind = update_kind(options);
  if (kind == UpdateKind::ftrl) return kFtrl;
  if (kind == UpdateKind::adam) return kAdam;
  return std::span(kMomentum).first(kind == UpdateKind::sgd ? 0 : 1);
}

Optimizer::Optimizer(const OptimizerOptions& options, std::span<const ParameterRun> runs,
                     std::span<const OwnedRun> owned, Backend& backend, std::span<float> sparse_weights)
    : options_(options), kind_(update_kind(options)), backend_(backend), sparse_weights_(sparse_weights) {
  std::size_t floats = 0;
  for (const OwnedRun& part : owned) {
    for (const ParameterRun& run : runs) {
      const Range shared = overlap(run.range, part.range);
      if (!shared.empty())
        segments_.push_back({{shared, run.role}, dense_.size(), floats + shared.begin - part.range.begin});
    }
    floats += dense_.emplace_back(part.range).size();
  }
  const std::size_t kinds = state_names_of(options).size();
  while (moments_.size() < kinds) moments_.push_back(backend.allocate(floats * sizeof(float)));
  sparse_moments_ = allocate_host(sparse_weights.size_bytes() * kinds);
}

std::vector<NamedState> Optimizer::state() const {
  std::vector<NamedState> all;
  for (std::size_t kind = 0; kind < moments_.size(); ++kind) {
    NamedState state{std::string(state_names_of(options_)[kind]), {}, !sparse_weights_.empty()};
    if (!sparse_weights_.empty())
      state.held.push_back({{0, sparse_weights_.size()}, &sparse_moments_.floats()[kind], moments_.size()});
    for (float* values = moments_[kind].floats().data(); const Range part : dense_) {
      state.held.push_back({part, values});
      values += part.size();
    }
    all.push_back(std::move(state));
  }
  return all;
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
    rule.stddev_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, updates)));
  }
  return rule;
}

void Optimizer::update(std::uint64_t step, double learning_rate, const GradientScaling* scaling,
                       std::span<const OwnedRun> owned, std::span<const SparseGradient> sparse) {
  const UpdateRule rule = rule_at(step, learning_rate);
  if (kind_ == UpdateKind::ftrl && !std::isnormal(rule.step_size)) return;  // Its formula divides by the rate.
  for (const SparseGradient& gradient : sparse) {
    float* const moments = sparse_moments_.floats().data();
    if (moments_.empty()) SparseUpdate<0>(backend_, rule, scaling, sparse_weights_.data(), moments).apply(gradient);
    if (moments_.size() == 1) SparseUpdate<1>(backend_, rule, scaling, sparse_weights_.data(), moments).apply(gradient);
    if (moments_.size() == 2) SparseUpdate<2>(backend_, rule, scaling, sparse_weights_.data(), moments).apply(gradient);
  }
  UpdateRule without_decay = rule;
  without_decay.coupled_decay = 0;
  without_decay.weight_factor = 1;
  for (const Segment& segment : segments_) {
    if (!is_learnt(segment.role)) continue;
    const auto moment = [&](std::size_t index) {
      return index < moments_.size() ? moments_[index].floats().data() + segment.state_offset : nullptr;
    };
    backend_.run(op::Update{segment.role == Role::vector ? without_decay : rule,
                            scaling,
                            {segment.weights(owned), segment.gradients(owned), moment(0), moment(1)}});
  }
}

void Optimizer::update_statistics(std::size_t samples, const GradientScaling* scaling,
                                  std::span<const OwnedRun> owned) {
  constexpr float kMomentum = 0.1F;  // As in PyTorch.
  if (samples == 0) return;
  for (const Segment& segment : segments_) {
    const std::span<float> values = segment.weights(owned);
    const float* const own_sums = segment.gradients(owned);
    if (segment.role == Role::statistic)
      backend_.run(
          op::UpdateStatistics{scaling, values, own_sums, 1 - kMomentum, kMomentum / static_cast<float>(samples)});
    if (segment.role == Role::counter)
      backend_.run(op::UpdateStatistics{.scaling = scaling, .values = values, .sums = own_sums, .offset = 1});
  }
}

}  // namespace lockstep

#include "optim/optimizer.hpp"

#include <array>
#include <cmath>
#include <utility>

namespace lockstep {
namespace {

UpdateKind update_kind(const OptimizerOptions& options) {
  if (options.kind != OptimizerKind::sgd) return UpdateKind::adam;
  return options.momentum > 0 ? UpdateKind::sgd_momentum : UpdateKind::sgd;
}

}  // namespace

double weight_decay_of(const OptimizerOptions& options) {
  return options.weight_decay.value_or(options.kind == OptimizerKind::adamw ? 0.01 : 0);
}

Optimizer::Optimizer(const OptimizerOptions& options, std::vector<Range> owned, Backend& backend, MemoryBudget& memory)
    : options_(options), kind_(update_kind(options)), owned_(std::move(owned)), backend_(backend) {
  std::size_t bytes = 0;
  for (const Range range : owned_) bytes += range.size() * sizeof(float);
  memory.reserve(static_cast<double>(bytes) * static_cast<double>(state_names().size()), "the optimizer's state");
  while (moments_.size() < state_names().size()) moments_.push_back(backend.allocate(bytes));
}

// As PyTorch calls them.
std::span<const std::string_view> Optimizer::state_names() const {
  static constexpr auto kAdam = std::to_array<std::string_view>({"exp_avg", "exp_avg_sq"});
  static constexpr auto kMomentum = std::to_array<std::string_view>({"momentum_buffer"});
  if (kind_ == UpdateKind::adam) return kAdam;
  return std::span(kMomentum).first(kind_ == UpdateKind::sgd_momentum ? 1 : 0);
}

UpdateRule Optimizer::rule_at(std::uint64_t step, double learning_rate) const {
  UpdateRule rule{
      .kind = kind_, .step_size = static_cast<float>(learning_rate), .momentum = static_cast<float>(options_.momentum)};
  if (options_.kind == OptimizerKind::adamw) {
    rule.weight_factor = static_cast<float>(1 - learning_rate * weight_decay_of(options_));
  } else {
    rule.coupled_decay = static_cast<float>(weight_decay_of(options_));
  }
  if (kind_ == UpdateKind::adam) {
    const auto updates = static_cast<double>(step + 1);
    rule.step_size = static_cast<float>(learning_rate / (1 - std::pow(kAdamBeta1, updates)));
    rule.deviation_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(kAdamBeta2, updates)));
  }
  return rule;
}

void Optimizer::update(std::uint64_t step, double learning_rate, const Gate* gate, std::span<float> weights,
                       std::span<const float> gradients) {
  const UpdateRule rule = rule_at(step, learning_rate);
  std::size_t offset = 0;
  const auto moment = [&](std::size_t index) {
    return index < moments_.size() ? moments_[index].floats().data() + offset : nullptr;
  };
  for (const Range range : owned_) {
    backend_.update(rule, gate, {slice(weights, range), gradients.data() + range.begin, moment(0), moment(1)});
    offset += range.size();
  }
}

}  // namespace lockstep

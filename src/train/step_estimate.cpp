#include "train/step_estimate.hpp"

#include "cluster/gather.hpp"
#include "core/clock.hpp"

namespace lockstep {
namespace {

// All ranks run it at once, as they will their steps.
double multiply_adds_a_second(const Engine& engine) {
  constexpr double kSeconds = 0.15;
  Backend& backend = engine.backend();
  const std::size_t side = backend.device_share() ? 4096 : 768;
  const Buffer memory = backend.allocate(2 * side * side * sizeof(float));
  const auto matrix = [&](std::size_t index, Storage storage) {
    return Matrix{memory.floats().data() + index * side * side, side, side, storage};
  };
  const Storage activations = backend.preferences().activations;
  const Buffer weights = backend.allocate(side * side * sizeof(float));
  double fastest = std::numeric_limits<double>::infinity();
  engine.job().barrier("timing a matmul");
  for (double start = now_seconds(), runs = 0; runs < 3 || now_seconds() - start < kSeconds; ++runs) {
    const double before = now_seconds();
    backend.run(op::Dense{
        matrix(0, activations), {{weights.floats().data(), side, side}}, Fused::nothing, matrix(1, activations)});
    engine.wait(backend.fence());
    fastest = std::min(fastest, now_seconds() - before);
  }
  return static_cast<double>(side * side * side) / fastest;
}

// Backward costs as much as forward for a layer's input, and as much again for weights that learn.
double multiply_adds_a_sample(const Network& network, const Samples& samples, bool recomputes) {
  const Samples::Lengths& lengths = samples.lengths();
  const auto rows = static_cast<double>(std::max<std::uint64_t>(samples.data().rows(), 1));
  double total = 0;
  for (const Node& node : network.nodes()) {
    const bool is_attention = node.parameters.empty();
    const bool learns = !is_attention && !network.parameters()[node.parameters.front()].is_frozen();
    const double passes = (is_attention ? 3.5 : learns ? 3 : 2) + (recomputes && node.block > 0 ? 1 : 0);
    // A packed network counts for one token, which attends only to itself.
    const double times = !network.is_packed() ? rows
                         : is_attention
                             ? lengths.squares / 2
                             : static_cast<double>(node.traits.is_loss ? lengths.trained_tokens : lengths.tokens);
    total += passes * times * static_cast<double>(node.traits.multiply_adds);
  }
  return total / rows;
}

}  // namespace

double estimate_step_seconds(const Model& model, const Samples& samples, double samples_a_rank, bool recomputes) {
  constexpr double kShareInMatmuls = 0.8;
  const Engine& engine = model.engine();
  const double own = samples_a_rank * multiply_adds_a_sample(model.network(), samples, recomputes) /
                     multiply_adds_a_second(engine) / kShareInMatmuls;
  return std::ranges::max(all_gather_value(engine.job(), own, "estimating a step"));
}

}  // namespace lockstep

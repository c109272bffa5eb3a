#include "train/starting_weights.hpp"

#include <algorithm>

#include "data/normalization.hpp"

namespace lockstep {
namespace {

bool predicts_values_from_standard_features(const Model& model, const TrainOptions& options) {
  const ModelDescription& description = model.description();
  const Network& network = model.network();
  const Node& last = network.layers().back();
  const bool ends_in_dense = last.parameters.size() == 2 &&
                             network.parameters()[last.parameters[0]].shape.size() == 2 &&
                             last.wiring.after == Fused::nothing && description.task.positions() == 1;
  return description.task.loss == Loss::mse && description.normalization.kind == Normalize::standard && ends_in_dense &&
         !options.problem.extensions.loss;
}

// Adam moves a weight by about the learning rate in a step, so it would never climb to labels such as prices. With the
// last layer at their scale, the layers before it learn as if the labels were standardised, and outputs keep their
// units. SGD's steps would grow with that scale, so it gets only the mean.
void match_labels(const Normalization& labels, bool scales, bool is_bias, std::span<float> values) {
  const std::size_t outputs = labels.mean.size();
  for (std::size_t output = 0; output < outputs; ++output) {
    const float scale = scales ? std::max(labels.stddev[output], 1.0F) : 1;
    if (is_bias) {
      values[output] = values[output] * scale + static_cast<float>(labels.mean[output]);
    } else {
      for (float& weight : slice(values, part_of({0, values.size()}, output, outputs))) weight *= scale;
    }
  }
}

}  // namespace

void draw_starting_weights(Model& model, const Samples& samples, const TrainOptions& options, std::string_view prefix) {
  const Network& network = model.network();
  const std::size_t count = network.parameters().size();
  const OptimizerKind optimizer = options.optimizer.kind;
  // So that a feature which no row has keeps no weight.
  const bool starts_at_zero = optimizer == OptimizerKind::ftrl && network.layers().size() == 1;
  const bool scales = count > 2 && (optimizer == OptimizerKind::adam || optimizer == OptimizerKind::adamw);
  std::optional<Normalization> labels;
  if (!starts_at_zero && predicts_values_from_standard_features(model, options))
    labels = measure_labels(samples.data(), model.engine().job());
  model.engine().computing("drawing the starting weights");
  for (const Parameter& parameter : network.parameters()) {
    if (!prefix.empty() && !lies_under(parameter.name, prefix)) continue;
    std::vector<float> values =
        starts_at_zero ? std::vector<float>(parameter.size()) : network.starting_values(parameter.id, options.seed);
    if (labels && parameter.id + 2 >= count) match_labels(*labels, scales, parameter.id + 1 == count, values);
    model.write(parameter, std::move(values));
  }
}

}  // namespace lockstep

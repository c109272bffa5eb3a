#include "train/starting_weights.hpp"

#include <algorithm>

#include "data/normalization.hpp"
#include "models/model_spec.hpp"

namespace lockstep {
namespace {

bool predicts_values_from_standard_features(const Model& model, const TrainOptions& options) {
  const ModelDescription& description = model.description();
  const std::vector<LayerSpec> layers = parse_model(description.layers).layers;
  return description.task.loss == Loss::mse && description.normalization.kind == Normalize::standard &&
         (layers.empty() || layers.back().kind == LayerKind::dense) && !options.problem.extensions.loss;
}

// Adam moves a weight by about the learning rate in a step, so it would never climb to labels such as prices. With the
// last layer at their scale, the layers before it learn as if the labels were standardised, and outputs keep their
// units. SGD's steps would grow with that scale, so it gets only the mean.
void match_labels(const Model& model, const Samples& samples, OptimizerKind optimizer, std::span<float> weights) {
  const Normalization labels = measure_labels(samples.data(), model.engine().job());
  const std::span<const Parameter> parameters = model.network().parameters();
  const bool scales = parameters.size() > 2 && (optimizer == OptimizerKind::adam || optimizer == OptimizerKind::adamw);
  const Range matrix = parameters[parameters.size() - 2].range;
  const std::span<float> bias = slice(weights, parameters.back().range);
  for (std::size_t output = 0; output < bias.size(); ++output) {
    const float scale = scales ? std::max(labels.stddev[output], 1.0F) : 1;
    for (float& weight : slice(weights, part_of(matrix, output, bias.size()))) weight *= scale;
    bias[output] = bias[output] * scale + static_cast<float>(labels.mean[output]);
  }
}

}  // namespace

std::vector<float> starting_weights(const Model& model, const Samples& samples, const TrainOptions& options) {
  model.engine().computing("drawing the starting weights");
  std::vector<float> weights(model.network().flat_size());
  // So that a feature which no row has keeps no weight.
  if (options.optimizer.kind == OptimizerKind::ftrl && model.network().nodes().size() == 1) return weights;

  model.network().initialize(options.seed, weights);
  if (predicts_values_from_standard_features(model, options))
    match_labels(model, samples, options.optimizer.kind, weights);
  return weights;
}

}  // namespace lockstep

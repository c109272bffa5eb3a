#include "train/saved_weights.hpp"

#include "core/error.hpp"

namespace lockstep {

SavedWeights::SavedWeights(Engine& engine, const std::string& path) : job_(engine.job()), path_(path) {
  if (job_.rank() == 0) file_.emplace(path, engine.memory(), job_);
  const std::string own = file_ && file_->description() ? to_json_text(*file_->description()) : "";
  const std::string text = job_.broadcast_text(own, 0, "sending the model's description");
  if (!text.empty()) description_ = parse_model_description(text, path);
}

void SavedWeights::require_layers(const ProblemOptions& options) const {
  if (description_ || !options.model.empty()) return;
  refuse("{} does not say which layers it has, since lockstep did not write it; add --model", path_);
}

std::vector<float> SavedWeights::read(const Network& network) const {
  std::vector<float> weights(network.flat_size());
  if (file_) file_->read_weights(network.parameters(), weights);
  job_.broadcast(std::as_writable_bytes(std::span(weights)), 0, "sending the weights");
  return weights;
}

}  // namespace lockstep

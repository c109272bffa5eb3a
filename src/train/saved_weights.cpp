#include "train/saved_weights.hpp"

#include "cluster/gather.hpp"
#include "core/error.hpp"

namespace lockstep {

SavedWeights::SavedWeights(Engine& engine, const std::string& path) : job_(engine.job()), path_(path) {
  if (job_.rank() == 0) file_.emplace(path, engine.memory(), job_);
  const std::string own = file_ && file_->description() ? to_json_text(*file_->description()) : "";
  const std::string text = job_.broadcast_text(own, 0, "sending the model's description");
  if (text.empty()) {
    features_ =
        broadcast_value(job_, file_ ? file_->input_width().value_or(0) : 0, 0, "sending the model's description");
    return;
  }
  description_ = parse_model_description(text, path);
  features_ = description_->features;
  if (const std::size_t outputs = parse_model(description_->layers).outputs(); outputs != description_->task.outputs) {
    refuse_description(path, fmt::format("it has {}, and its layers give {}",
                                         format_count(description_->task.outputs, "output"), outputs));
  }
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

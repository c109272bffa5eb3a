#include "engine/saved_weights.hpp"

#include "checkpoint/vocabulary_file.hpp"
#include "cluster/gather.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kSendingDescription = "sending the model's description";

}  // namespace

SavedWeights::SavedWeights(Job& job, const std::string& path) : job_(job), path_(path) {
  if (job.rank() == 0) {
    MemoryBudget memory = MemoryBudget::share_of_host(1);
    file_.emplace(path, memory, job);
  }
  const std::string own = file_ && file_->description() ? to_json_text(*file_->description()) : "";
  const std::string text = job.broadcast_text(own, 0, kSendingDescription);
  if (text.empty()) return;
  description_ = parse_model_description(text, path);
  const std::size_t outputs = description_->task.outputs;
  if (const std::size_t of_layers = parse_model(description_->layers).outputs().value_or(outputs);
      of_layers != outputs) {
    refuse_description(path,
                       fmt::format("it has {}, and its layers give {}", format_count(outputs, "output"), of_layers));
  }
  if (description_->encoding.embedded_columns() == 0) return;
  const std::filesystem::path file = vocabulary_beside(path);
  const std::string values =
      job.broadcast_text(file_ ? read_vocabulary_text(file, job) : "", 0, "sending the vocabulary");
  job.phase("checking the vocabulary");
  fill_vocabularies(description_->encoding, values, file, job);
}

ModelOutline SavedWeights::outline(const ProblemOptions& options, bool new_head) const {
  ModelOutline outline;
  if (!options.model.empty()) outline.spec = parse_model(options.model);
  outline.saved = description_ ? &*description_ : nullptr;
  outline.has_new_head = new_head;
  if (!outline.spec && description_) {
    outline.spec = parse_model(description_->layers);
    if (new_head) outline.spec = outline.spec->with_new_head();
  } else if (description_ && description_->takes_text()) {
    if (!outline.spec->transformer) refuse("{} holds a language model, which --model {} is not", path_, options.model);
    outline.spec->transformer = outline.spec->transformer->over(parse_transformer(description_->layers).value());
  }
  if (description_) {
    outline.features = description_->features;
  } else if (!outline.spec || !outline.spec->takes_images()) {
    outline.features = broadcast_value(job_, file_ ? file_->input_width().value_or(0) : 0, 0, kSendingDescription);
  }
  if (outline.spec && !outline.spec->outputs() && !new_head) {
    outline.outputs =
        broadcast_value(job_, file_ ? file_->outputs_of(outline.spec->head()) : std::nullopt, 0, kSendingDescription);
  }
  return with_text_setup(job_, options, std::move(outline), path_);
}

void SavedWeights::read(const Network& network, std::span<float> weights, const std::string& skipped) const {
  if (file_) file_->read_weights(network.parameters(), weights, skipped);
  job_.broadcast(std::as_writable_bytes(weights), 0, "sending the weights");
}

void SavedWeights::give_to(Model& model) const {
  std::vector<float> weights(model.network().flat_size());
  read(model.network(), weights);
  model.set_weights(weights);
}

}  // namespace lockstep

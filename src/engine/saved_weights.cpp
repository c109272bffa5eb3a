#include "engine/saved_weights.hpp"

#include "checkpoint/vocabulary_file.hpp"
#include "cluster/gather.hpp"
#include "core/conversion.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kSendingDescription = "sending the model's description";

SavedModel share_model(Job& job, const std::optional<WeightsFiles>& files, const std::string& path) {
  const std::string text =
      job.broadcast_text(files && files->description ? to_json_text(*files->description) : "", 0, kSendingDescription);
  const std::string place = job.broadcast_text(files ? files->tokenizer_place : "", 0, kSendingDescription);
  return {job, text.empty() ? std::nullopt : std::optional(parse_model_description(text, path)), {place}};
}

}  // namespace

SavedModel::SavedModel(Job& job, std::optional<ModelDescription> description, ModelPlace place)
    : job_(&job), description_(std::move(description)), place_(std::move(place)) {
  if (!description_) return;
  const std::size_t outputs = description_->task.outputs;
  if (const std::size_t of_layers = parse_model(description_->layers).outputs().value_or(outputs);
      of_layers != outputs) {
    refuse_description(place_.path,
                       fmt::format("it has {}, and its layers give {}", format_count(outputs, "output"), of_layers));
  }
  if (description_->encoding.embedded_columns() == 0) return;
  const std::filesystem::path file = vocabulary_beside(place_.path);
  const std::string values = job.broadcast_text(job.rank() == place_.rank ? read_vocabulary_text(file, job) : "",
                                                place_.rank, "sending the vocabulary");
  job.phase("checking the vocabulary");
  fill_vocabularies(description_->encoding, values, file, job);
}

bool SavedModel::is_transformer(const ProblemOptions& options) const {
  const std::optional<ModelSpec> spec = sketch(options, false).spec;
  return spec && spec->transformer;
}

ModelOutline SavedModel::sketch(const ProblemOptions& options, bool new_head) const {
  ModelOutline outline{.saved = description_ ? &*description_ : nullptr, .has_new_head = new_head};
  if (!options.model.empty()) outline.spec = parse_model(options.model);
  if (!description_) return outline;
  outline.features = description_->features;
  if (!outline.spec) {
    outline.spec = parse_model(description_->layers);
    if (new_head) outline.spec = outline.spec->with_new_head();
  } else if (const std::optional<TransformerSpec> saved = parse_transformer(description_->layers)) {
    if (!outline.spec->transformer)
      refuse("{} holds a {} transformer, which --model {} is not", place_.path, saved->architecture().name,
             options.model);
    outline.spec->transformer = outline.spec->transformer->over(*saved);
  }
  if (!outline.spec->outputs() && !new_head) outline.outputs = description_->task.outputs;
  return outline;
}

ModelOutline SavedModel::outline_to_resume(const ProblemOptions& options) const {
  ModelOutline outline = sketch(options, false);
  outline.is_resumed = true;
  return complete(options, std::move(outline));
}

ModelOutline SavedModel::complete(const ProblemOptions& options, ModelOutline outline) const {
  return with_text_setup(*job_, options, std::move(outline), place_);
}

SavedWeights::SavedWeights(Job& job, const std::string& path, const std::string& base, bool needs_weights)
    : job_(job),
      files_(job.rank() == 0 ? std::make_optional<WeightsFiles>(job, path, base, needs_weights) : std::nullopt),
      model_(share_model(job, files_, path)),
      model_path_(job.broadcast_text(files_ ? files_->model_path : "", 0, kSendingDescription)) {
  const std::string types = files_ ? json_line(model_file()->stored_types()) : "";
  SortedJson::parse(job.broadcast_text(types, 0, kSendingDescription)).get_to(stored_types_);
}

void SavedWeights::require_lasting_base() const {
  if (!files_ || !files_->model_is_checkpoint) return;
  refuse(
      "an adapter needs a base that stays, and {0} is a checkpoint; first run lockstep export --weights {0} --output "
      "DIR, and give that as --init",
      model_file()->name());
}

ModelOutline SavedWeights::sketch(const ProblemOptions& options, bool new_head) const {
  ModelOutline outline = model_.sketch(options, new_head);
  const ModelFile* const file = model_file();
  outline.is_foreign = broadcast_value(job_, file != nullptr && file->is_foreign(), 0, kSendingDescription);
  if (outline.saved != nullptr) return outline;
  if (!outline.spec || !outline.spec->takes_images())
    outline.features =
        broadcast_value(job_, file != nullptr ? file->input_width().value_or(0) : 0, 0, kSendingDescription);
  if (outline.spec && !outline.spec->outputs() && !new_head) {
    outline.outputs = broadcast_value(job_, file != nullptr ? file->outputs_of(outline.spec->head()) : std::nullopt, 0,
                                      kSendingDescription);
  }
  return outline;
}

ModelOutline SavedWeights::outline_to_train(const ProblemOptions& options, bool new_head, bool may_grow) const {
  ModelOutline outline = sketch(options, new_head);
  const std::optional<TransformerSpec> typed = parse_transformer(options.model);
  outline.may_grow = may_grow && (!typed || !typed->has("vocabulary"));
  return model_.complete(options, std::move(outline));
}

const ModelFile& SavedWeights::file_of(const Parameter& parameter) const {
  const WeightsFiles& files = files_.value();
  return (parameter.name.starts_with(kAdapterPrefix) ? files.adapter : files.model).value();
}

void SavedWeights::require_shapes(const Model& model, const std::string& new_head) const {
  if (!files_) return;
  const Network& network = model.network();
  // New tokens must be able to learn, or have an adapter's rows.
  const bool may_grow = network.adapters().empty() ? network.flat_size() > 0 : !network.token_adapters().empty();
  if (files_->adapter)
    files_->adapter->require_fit(network.adapter_parameters(),
                                 {new_head.empty() ? "" : std::string(kAdapterPrefix) + new_head});
  // An adapter with a head of its own has no use for the base's.
  const std::span<const Parameter> own_head = files_->adapter ? network.adapter_head() : std::span<const Parameter>();
  const std::string skipped =
      own_head.empty() ? new_head : std::string(without_adapter_prefix(own_head.front().layer()));
  if (model_file()->has_weights())
    model_file()->require_fit(network.merged_parameters(), {skipped, may_grow ? model.description().task.outputs : 0});
}

void SavedWeights::require_fit(Model& model, const std::string& new_head) const {
  require_shapes(model, new_head);
  const std::optional<AdapterDescription>& adapter = model.description().adapter;
  if (!files_ || !model_file()->has_weights() || !adapter || adapter->base_hash.empty()) return;
  model.engine().computing("checking the base");
  std::uint64_t hash = 0;
  for (const Parameter& parameter : model.network().base_parameters())
    read(parameter, [&](std::span<const float> piece) { hash = hash_bytes(std::as_bytes(piece), hash); });
  model.verify_base(hash);
}

void SavedWeights::read(const Parameter& parameter, const VisitValues& visit) const {
  std::vector<float> values;
  for_each_run(parameter.size(), kWeightsInAPiece, [&](Range piece) {
    values.resize(piece.size());
    file_of(parameter).read(parameter, piece.begin, values);
    visit(values);
  });
}

void SavedWeights::give_to(Model& model, const std::string& new_head) const {
  const Network& network = model.network();
  require_shapes(model, new_head);
  const std::vector<Parameter> of_base = network.merged_parameters();
  for (const Parameter& parameter : model_.has_adapter() ? network.parameters() : of_base) {
    if (new_head.empty() || !lies_under(without_adapter_prefix(parameter.name), new_head)) send(parameter, model);
  }
  model.publish();
  if (!network.adapters().empty()) model.verify_base();
}

// A piece at a time, so that no rank holds more than its own weights.
void SavedWeights::send(const Parameter& parameter, Model& model) const {
  constexpr std::size_t kPieceValues = std::size_t{1} << 20;
  std::vector<float> values;
  std::vector<std::byte> bytes;
  for_each_run(parameter.size(), parameter.is_transposed ? parameter.size() : kPieceValues, [&](Range piece) {
    model.engine().computing("loading the weights");
    bytes.resize(bytes_of(parameter.storage, piece.size()));
    if (files_) {
      values.resize(piece.size());
      file_of(parameter).read(parameter, piece.begin, values);
      parameter.from_file_order(values);
      narrow(values, parameter.storage, bytes.data());
    }
    job_.broadcast(std::span(bytes), 0, "sending the weights");
    model.write(parameter, piece.begin, bytes);
  });
}

}  // namespace lockstep

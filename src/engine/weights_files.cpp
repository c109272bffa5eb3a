#include "engine/weights_files.hpp"

#include "checkpoint/run_files.hpp"
#include "checkpoint/transformers_files.hpp"
#include "core/error.hpp"
#include "models/model_spec.hpp"

namespace lockstep {
namespace {

ModelFile open_weights(Job& job, const std::string& path, bool needs_weights) {
  if (std::optional<ModelFile> config = needs_weights ? std::nullopt : ModelFile::of_config(path, job))
    return std::move(*config);
  MemoryBudget memory = MemoryBudget::share_of_host(1);
  ModelFile file(path, memory, job);
  const std::filesystem::path name = file.name();
  if (name != path && name.filename() != kModelName && name.filename() != kAdapterName)
    job.note(fmt::format("the newest weights of {} are those of {}", path, file.name()));
  if (std::error_code missing; !file.adapter() && exists(std::filesystem::path(path) / kAdapterName, missing)) {
    job.note(fmt::format("warning: {0} holds a whole model, which is used, and an adapter; for that one, name {0}/{1}",
                         path, kAdapterName));
  }
  return file;
}

// PEFT finds a base only by its folder.
std::filesystem::path as_folder(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.parent_path();
  std::error_code missing;
  if (path.filename() != kModelName || !exists(folder / kHubConfigName, missing)) return path;
  const bool is_under_way = exists(folder / kOwnedFilesName, missing) && !steps_of_finished_run(folder);
  return is_under_way ? path : folder;
}

// PEFT saves a head's tensors, but not the names of its classes, which may be others than the base's.
void take_classes_of_head(const ModelFile& adapter, ModelDescription& model) {
  const std::string head = std::string(kAdapterPrefix) + parse_model(model.layers).head();
  const std::size_t outputs = adapter.outputs_of(head).value_or(model.task.outputs);
  if (outputs == model.task.outputs) return;
  model.task = {model.task.loss, outputs};
  model.encoding.class_names.clear();
}

}  // namespace

std::string with_rows_for_tokens(const std::string& model, const LoraConfig& lora) {
  std::optional<TransformerSpec> spec = parse_transformer(model);
  if (!spec || lora.trainable_tokens.empty()) return model;
  spec->set("vocabulary", std::max(spec->real("vocabulary"), lora.trainable_tokens.back() + 1.0), "the adapter");
  return spec->text();
}

void require_base_at(const std::string& path, const std::string& owner) {
  if (std::error_code missing; std::filesystem::exists(path, missing)) return;
  refuse(
      "the base of the adapter in {} is '{}', which is not here; give the folder of that model as --base. "
      "lockstep downloads nothing",
      owner, path);
}

void require_same_settings(const std::string& adapted, const LoraConfig& lora, const std::string& base,
                           const std::string& base_path) {
  if (adapted == base) return;
  const std::optional<TransformerSpec> spec = parse_transformer(with_rows_for_tokens(base, lora));
  const std::optional<TransformerSpec> own = parse_transformer(adapted);
  if (!spec || !own) refuse("{} holds the model {}, so it is no base for an adapter of {}", base_path, base, adapted);
  const TransformerSpec& wanted = *own;
  if (const std::string difference = spec->difference_from(wanted); !difference.empty())
    refuse("{} is not the adapter's base: it has {}, and the adapted model has {}", base_path, difference,
           wanted.difference_from(*spec));
}

WeightsFiles::WeightsFiles(Job& job, const std::string& path, const std::string& base, bool needs_weights)
    : model(open_weights(job, path, needs_weights)),
      model_path(path),
      tokenizer_place(path),
      description(model->description()) {
  if (const std::optional<AdapterDescription> own = model->adapter()) {
    adapter = std::exchange(model, std::nullopt);
    if (base.empty()) require_base_at(own->base_path, path);
    model_path = base.empty() ? own->base_path : base;
    model = open_weights(job, model_path, needs_weights);
    if (model->adapter())
      refuse("{} is an adapter itself; to use it as a base, merge it with lockstep export", model_path);
    if (const std::optional<ModelDescription>& of_base = model->description()) {
      if (!description) {
        description = of_base;
        description->layers = with_rows_for_tokens(of_base->layers, own->lora);
        description->task.outputs = parse_model(description->layers).outputs().value_or(of_base->task.outputs);
        if (own->lora.trains_head) take_classes_of_head(*adapter, *description);
      }
      require_same_settings(description->layers, own->lora, of_base->layers, model_path);
    }
    if (!description)
      refuse("{} does not say which model it holds; give its folder, with config.json, as --base", model_path);
    description->adapter = own;
    std::error_code missing;
    if (!exists(std::filesystem::path(adapter->name()).replace_filename(kTokenizerName), missing))
      tokenizer_place = model_path;
  } else if (!base.empty()) {
    refuse("--base is for an adapter, and {} holds a whole model; leave it out", path);
  }
  model_is_checkpoint = is_checkpoint_name(std::filesystem::path(model->name()).filename());
  model_path = as_folder(std::filesystem::absolute(model_path));
  if (adapter && description->adapter) description->adapter->base_path = model_path;
}

}  // namespace lockstep

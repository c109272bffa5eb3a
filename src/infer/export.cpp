#include <algorithm>
#include <filesystem>
#include <functional>

#include "checkpoint/run_files.hpp"
#include "core/error.hpp"
#include "engine/agreement.hpp"
#include "engine/model_folder.hpp"
#include "engine/saved_weights.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

void require_empty_folder(const std::filesystem::path& folder) {
  std::error_code error;
  if (!exists(folder, error) || (is_directory(folder, error) && is_empty(folder, error))) return;
  refuse("--output {} exists, and is not an empty folder; choose a new one", folder.string());
}

std::vector<float> read_whole(const Model& model, ParameterId id) {
  std::vector<float> values;
  model.read(model.network().parameters()[id],
             [&](std::span<const float> piece) { values.insert(values.end(), piece.begin(), piece.end()); });
  return values;
}

void read_with_token_rows(const Model& model, const TokenAdapter& adapter, const VisitValues& visit) {
  std::vector<float> table = read_whole(model, adapter.table);
  const std::vector<float> rows = read_whole(model, adapter.rows);
  const std::size_t width = model.network().parameters()[adapter.rows].shape.back();
  for (std::size_t row = 0; const std::size_t id : model.description().adapter.value().lora.trainable_tokens)
    std::copy_n(&rows[row++ * width], width, &table[id * width]);
  visit(table);
}

void read_merged(const Model& model, const Parameter& parameter, const VisitValues& visit) {
  for (const TokenAdapter& tokens : model.network().token_adapters()) {
    if (tokens.table == parameter.id) return read_with_token_rows(model, tokens, visit);
  }
  const std::span<const Adapter> adapters = model.network().adapters();
  const auto adapter = std::ranges::find(adapters, parameter.id, &Adapter::weight);
  if (adapter == adapters.end()) return model.read(parameter, visit);
  model.engine().computing("merging the adapter");
  std::vector<float> weights = read_whole(model, parameter.id);
  merge_adapter(*adapter, model.description().adapter.value().lora, read_whole(model, adapter->a),
                read_whole(model, adapter->b), weights);
  visit(weights);
}

// The weights come first, so that a failure among them leaves the folder empty.
void write_folder(const Model& model, const ModelOutline& outline, const ExportOptions& options) {
  const Storage storage = options.dtype == WeightType::fp32   ? Storage::fp32
                          : options.dtype == WeightType::bf16 ? Storage::bf16
                                                              : Storage::f16;
  const std::filesystem::path folder = options.output;
  ModelDescription merged = model.description();
  merged.adapter.reset();
  std::error_code shows_in_the_write;
  create_directories(folder, shows_in_the_write);
  save_model(AtomicFile(folder / kModelName),
             {merged, model.network().base_parameters(), std::bind_front(read_merged, std::cref(model)), {}, storage},
             model.engine().job());
  for (const auto& [name, text] : files_beside_weights(model, merged, outline, storage)) {
    create_directories((folder / name).parent_path(), shows_in_the_write);
    AtomicFile file(folder / name);
    file.write(text);
    file.commit();
  }
}

}  // namespace

Result export_model(Job& job, const ExportOptions& options) {
  if (options.weights.empty()) refuse("--weights is missing; give a run's folder, a checkpoint or an adapter");
  if (options.output.empty()) refuse("--output is missing; name a new folder");
  agree_on(job, options);
  job.phase("looking at " + options.output);
  if (job.rank() == 0) require_empty_folder(options.output);
  const SavedWeights saved(job, options.weights, options.base);
  if (!saved.model().description())
    refuse("{} does not say which model it holds; give its folder, with config.json", options.weights);
  // Synthetic data needs no tokenizer, so the model may lack one.
  const ProblemOptions problem{.data = "synthetic", .read{.tokenizer = options.tokenizer}};
  const ModelOutline outline = saved.outline(problem);
  ModelDescription description = *outline.saved;
  if (outline.text) {
    description.encoding.text = outline.text->source.encoding;
    description.encoding.text.context = description.features;
    description.encoding.text.template_time = 0;
    if (const auto& tokenizer = outline.text->source.tokenizer;
        tokenizer && tokenizer->spellings.size() > description.task.outputs) {
      job.note(
          fmt::format("warning: the tokenizer has {}, and the model only {}, so transformers will fail on the others",
                      format_count(tokenizer->spellings.size(), "token"), format_count(description.task.outputs)));
    }
  }
  Engine engine(job, {.device = Device::cpu});
  Model model(engine, description, problem.extensions, options_for_inference(saved.stored_types()));
  saved.give_to(model);
  if (job.rank() == 0) write_folder(model, outline, options);
  job.barrier("saving the model");
  job.note(fmt::format("saved {}{} in {}, as {}", description.layers,
                       description.adapter ? " with its adapter merged" : "", options.output,
                       name_in(kWeightTypeNames, options.dtype)));
  return {.ranks = job.size()};
}

}  // namespace lockstep

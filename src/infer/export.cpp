#include <algorithm>
#include <filesystem>
#include <functional>

#include "checkpoint/model_writer.hpp"
#include "checkpoint/run_files.hpp"
#include "checkpoint/transformers_files.hpp"
#include "core/conversion.hpp"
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

std::vector<float> read_whole(const SavedWeights& saved, const Parameter& parameter) {
  std::vector<float> values;
  values.reserve(parameter.size());
  saved.read(parameter, [&](std::span<const float> piece) { values.insert(values.end(), piece.begin(), piece.end()); });
  return values;
}

void read_with_token_rows(const Model& model, const SavedWeights& saved, const TokenAdapter& adapter,
                          const VisitValues& visit) {
  const std::span<const Parameter> parameters = model.network().parameters();
  const std::vector<float> rows = read_whole(saved, parameters[adapter.rows]);
  const std::size_t width = parameters[adapter.rows].shape.back();
  Range range;
  saved.read(parameters[adapter.table], [&](std::span<const float> piece) {
    range = {range.end, range.end + piece.size()};
    std::vector<float> values(piece.begin(), piece.end());
    for (std::size_t row = 0; const std::size_t id : model.description().adapter.value().lora.trainable_tokens) {
      const Range shared = overlap(range, {id * width, (id + 1) * width});
      for (std::size_t at = shared.begin; at < shared.end; ++at)
        values[at - range.begin] = rows[row * width + at % width];
      ++row;
    }
    visit(values);
  });
}

/// How much of an adapter's change is lost when the merged weights are rounded.
class RoundingLoss {
 public:
  explicit RoundingLoss(Storage storage) : storage_(storage) {}

  void add(std::span<const float> before, std::span<const float> merged) {
    std::vector<std::byte> stored(bytes_of(storage_, merged.size()));
    std::vector<float> rounded(merged.size());
    narrow(merged, storage_, stored.data());
    widen(storage_, stored.data(), rounded);
    for (std::size_t at = 0; at < merged.size(); ++at) {
      const double change = merged[at] - before[at];
      lost_ += (merged[at] - rounded[at]) * change;
      whole_ += change * change;
    }
  }

  /// Along the change's own direction.
  double share() const { return whole_ > 0 ? lost_ / whole_ : 0; }

 private:
  Storage storage_;
  double lost_ = 0;
  double whole_ = 0;
};

void read_merged(const Model& model, const SavedWeights& saved, RoundingLoss& loss, const Parameter& parameter,
                 const VisitValues& visit) {
  for (const TokenAdapter& tokens : model.network().token_adapters()) {
    if (tokens.table == parameter.id) return read_with_token_rows(model, saved, tokens, visit);
  }
  const std::span<const Adapter> adapters = model.network().adapters();
  const auto adapter = std::ranges::find(adapters, parameter.id, &Adapter::weight);
  const std::span<const Parameter> parameters = model.network().parameters();
  // `merged_parameters` renames the head, so it is read under its saved name.
  if (adapter == adapters.end()) return saved.read(parameters[parameter.id], visit);
  model.engine().computing("merging the adapter");
  const std::vector<float> before = read_whole(saved, parameter);
  std::vector<float> weights = before;
  merge_adapter(*adapter, model.description().adapter.value().lora, read_whole(saved, parameters[adapter->a]),
                read_whole(saved, parameters[adapter->b]), weights);
  loss.add(before, weights);
  visit(weights);
}

// A failure leaves the folder empty, so that the same command can be tried again.
void write_folder(const Model& model, const SavedWeights& saved, const ModelOutline& outline,
                  const ExportOptions& options) {
  const Storage storage = options.dtype == WeightType::fp32   ? Storage::fp32
                          : options.dtype == WeightType::bf16 ? Storage::bf16
                                                              : Storage::f16;
  const std::filesystem::path folder = options.output;
  ModelDescription merged = model.description();
  merged.adapter.reset();
  std::error_code shows_in_the_write;
  create_directories(folder, shows_in_the_write);
  RoundingLoss loss(storage);
  const std::vector<Parameter> parameters = model.network().merged_parameters();
  const ModelContents contents{merged,
                               parameters,
                               std::bind_front(read_merged, std::cref(model), std::cref(saved), std::ref(loss)),
                               {},
                               storage};
  const auto other_files = files_beside_weights(model, merged, outline, storage);
  try {
    save_model_files([&](const std::string& name, const auto& fill) { fill(AtomicFile(folder / name)); }, contents,
                     options.max_shard_size, model.engine().job());
    for (const auto& [name, text] : other_files) {
      create_directories((folder / name).parent_path(), shows_in_the_write);
      AtomicFile file(folder / name);
      file.write(text);
      file.commit();
    }
  } catch (const Error&) {
    for (const std::string& name : model_file_names(contents, options.max_shard_size))
      remove(folder / name, shows_in_the_write);
    for (const auto& file : other_files) remove(folder / file.first, shows_in_the_write);
    remove(folder / kChatTemplatesFolder, shows_in_the_write);
    throw;
  }
  if (constexpr double kHarmlessShare = 0.05; loss.share() > kHarmlessShare) {
    model.engine().job().note(
        fmt::format("warning: rounding to {} undoes {:.0f}% of the adapter's change; use --dtype {}",
                    name_in(kWeightTypeNames, options.dtype), 100 * loss.share(),
                    storage == Storage::bf16 ? "f16 or fp32" : "fp32"));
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
  Model model(engine, description, options.extensions, options_for_inference(saved.stored_types()));
  saved.require_fit(model);
  if (job.rank() == 0) write_folder(model, saved, outline, options);
  job.barrier("saving the model");
  job.note(fmt::format("saved {}{} in {}, as {}", description.layers,
                       description.adapter ? " with its adapter merged" : "", options.output,
                       name_in(kWeightTypeNames, options.dtype)));
  return {.ranks = job.size()};
}

}  // namespace lockstep

#include "checkpoint/peft_files.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "checkpoint/run_files.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "data/text/pattern.hpp"
#include "models/architecture.hpp"
#include "nn/network.hpp"

namespace lockstep {
namespace {

// The keys that are read, and those that cannot change the result. PEFT corrects fan_in_fan_out by the layer.
constexpr auto kKnownPeftKeys = std::to_array<std::string_view>({"r",
                                                                 "lora_alpha",
                                                                 "lora_dropout",
                                                                 "use_rslora",
                                                                 "target_modules",
                                                                 "exclude_modules",
                                                                 "layers_to_transform",
                                                                 "base_model_name_or_path",
                                                                 "trainable_token_indices",
                                                                 "modules_to_save",
                                                                 "layers_pattern",
                                                                 "auto_mapping",
                                                                 "ensure_weight_tying",
                                                                 "eva_config",
                                                                 "fan_in_fan_out",
                                                                 "inference_mode",
                                                                 "megatron_core",
                                                                 "peft_version",
                                                                 "qalora_group_size",
                                                                 "revision",
                                                                 "runtime_config"});

// The starts that are left out, such as PiSSA, alter the base.
constexpr std::string_view kImplementedPeftValues = R"({
    "peft_type": ["LORA"], "task_type": ["CAUSAL_LM"], "bias": ["none"],
    "init_lora_weights": [true, false, "gaussian", "eva", "orthogonal"]})";

// PEFT gains settings with each release, and each is off by default. So any other that is on is refused.
void refuse_unimplemented_peft(const SortedJson& config, const std::string& file) {
  if (!config.contains("peft_type")) refuse("{} has no peft_type", file);
  const SortedJson implemented = SortedJson::parse(kImplementedPeftValues);
  const auto require = [&](const std::string& key, bool holds) {
    if (!holds)
      refuse("{} has the {} {}, which lockstep does not implement", file, key, printable(config[key].dump(), 200));
  };
  for (const auto& [key, values] : implemented.items()) {
    if (config.contains(key) && !config[key].is_null())
      require(key, std::find(values.begin(), values.end(), config[key]) != values.end());
  }
  for (const auto& [key, value] : config.items()) {
    if (!implemented.contains(key) && std::ranges::count(kKnownPeftKeys, key) == 0)
      require(key, value.empty() || value == false);
  }
}

/// `modules` is a list of names, or else a regular expression.
bool peft_matches(const SortedJson& modules, const std::string& layer, const std::string& file) {
  if (!modules.is_string()) {
    return std::any_of(modules.begin(), modules.end(),
                       [&](const SortedJson& name) { return names_layer(name.get<std::string>(), layer); });
  }
  try {
    return Pattern(fmt::format("^(?:{})$", modules.get<std::string>())).find(layer, 0).has_value();
  } catch (const Error& error) {
    refuse("{} has {}, which is no regular expression: {}", file, modules.dump(), error.what());
  }
}

/// By the first number in the layer's name. `blocks` is a list or a single one.
bool is_in_blocks(const SortedJson& blocks, const std::string& layer) {
  const std::vector<std::string_view> words = split(layer, '.');
  const auto number = std::ranges::find_if(
      words, [](std::string_view word) { return word.find_first_not_of("0123456789") == word.npos; });
  return number != words.end() &&
         std::any_of(blocks.begin(), blocks.end(), [&](const SortedJson& block) { return block.dump() == *number; });
}

bool peft_selects(SortedJson& config, const std::string& layer, const std::string& file) {
  const SortedJson& targets = config["target_modules"];
  const SortedJson& blocks = config["layers_to_transform"];
  if (peft_matches(config["exclude_modules"], layer, file)) return false;
  if (targets.is_string())
    return lower_case(targets.get<std::string>()) == "all-linear" || peft_matches(targets, layer, file);
  if (std::find(targets.begin(), targets.end(), layer) != targets.end()) return true;
  return (targets.is_null() || peft_matches(targets, layer, file)) && (blocks.empty() || is_in_blocks(blocks, layer));
}

// PEFT adds a classifier's usual names by itself. Training any other layer whole is not implemented.
bool saves_head(const SortedJson& config, const std::string& file) {
  const SortedJson modules = config.value("modules_to_save", SortedJson());
  const auto is_head = [](const SortedJson& name) { return name == "classifier" || name == "score"; };
  if (!std::all_of(modules.begin(), modules.end(), is_head))
    refuse("{} has the modules_to_save {}, which lockstep does not implement", file, printable(modules.dump(), 200));
  return !modules.empty();
}

// PEFT saves the tensors of just the layers that it adapted.
std::vector<std::string> adapted_layers(std::span<const StoredTensor> tensors, SortedJson& config,
                                        const std::string& file) {
  const SortedJson saved = config["modules_to_save"];
  std::set<std::string> layers;
  for (const StoredTensor& tensor : tensors) {
    std::string_view name = tensor.name;
    const bool is_of_head = std::any_of(saved.begin(), saved.end(), [&](const SortedJson& head) {
      return lies_under(without_adapter_prefix(name), head.get<std::string>());
    });
    if (is_of_head || name.ends_with(kTokenRowsSuffix)) continue;
    if (!name.starts_with(kAdapterPrefix) || !(name.ends_with(kLoraASuffix) || name.ends_with(kLoraBSuffix)) ||
        name.size() <= kAdapterPrefix.size() + kLoraASuffix.size()) {
      refuse(
          "the adapter of {} has the tensor {}; lockstep reads only {}LAYER{} and its lora_B, for linear layers but "
          "the head",
          file, tensor.name, kAdapterPrefix, kLoraASuffix);
    }
    name.remove_prefix(kAdapterPrefix.size());
    name.remove_suffix(kLoraASuffix.size());
    if (layers.emplace(name).second && !peft_selects(config, std::string(name), file))
      refuse(
          "the adapter has tensors for {}, which target_modules, exclude_modules or layers_to_transform in {} leaves "
          "out",
          name, file);
  }
  if (layers.empty()) refuse("the adapter of {} has no tensors", file);
  return {layers.begin(), layers.end()};
}

// A plain list stays, so that the tensors of a layer which it names are missed. PEFT passes over a name that fits none.
std::vector<std::string> targets_for(const std::vector<std::string>& layers, SortedJson& config) {
  if (!config["target_modules"].is_array() || !config["exclude_modules"].empty() ||
      !config["layers_to_transform"].empty())
    return layers;
  std::vector<std::string> targets = config["target_modules"];
  std::erase_if(targets, [&](const std::string& target) {
    return std::ranges::none_of(layers, [&](const std::string& layer) { return names_layer(target, layer); });
  });
  return targets;
}

/// For an adapter that was made under transformers 4.
void take_names_of_modules(std::span<StoredTensor> tensors, LoraConfig& lora) {
  std::set<std::string> layers;
  for (StoredTensor& tensor : tensors) {
    const std::string name = name_in_modules(std::string(without_adapter_prefix(tensor.name)));
    if (name == without_adapter_prefix(tensor.name)) continue;
    tensor.name = std::string(kAdapterPrefix) + name;
    layers.insert(name.substr(0, name.size() - kLoraASuffix.size()));
  }
  if (!layers.empty()) lora.targets.assign(layers.begin(), layers.end());
}

// It is a list for the embedding, or has one for each layer that it names.
void read_trainable_tokens(const SortedJson& indices, LoraConfig& lora, const std::string& file) {
  if (indices.empty()) return;
  const SortedJson& list = indices.is_object() ? indices.front() : indices;
  list.get_to(lora.trainable_tokens);
  lora.trains_tokens_of_head = indices.contains("lm_head");
  const bool has_one_list =
      !indices.is_object() || (indices.size() == (lora.trains_tokens_of_head ? 2 : 1) && indices.back() == list);
  if (!has_one_list || !LoraConfig{.trainable_tokens = lora.trainable_tokens}.is_valid()) {
    refuse(
        "{} has the trainable_token_indices {}; lockstep reads one ascending list of up to {}, for the embedding and "
        "perhaps the head",
        file, printable(indices.dump(), 200), format_count(kMaxTrainableTokens));
  }
}

}  // namespace

AdapterDescription read_peft_config(const std::filesystem::path& folder, std::span<StoredTensor> tensors,
                                    const std::optional<AdapterDescription>& stored, Monitor& monitor) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 20;
  const std::string file = folder / kAdapterConfigName;
  if (std::error_code missing; stored && !std::filesystem::exists(file, missing)) return *stored;
  SortedJson config = parse_json(read_text_file(file, kMaxBytes, monitor), file);
  refuse_unimplemented_peft(config, file);
  const auto number = [&](const char* key, double default_value) {
    if (!config.contains(key)) return default_value;
    if (!config[key].is_number())
      refuse("{} has the {} {}, which must be a number", file, key, printable(config[key].dump(), 200));
    return config[key].get<double>();
  };
  const LoraConfig defaults;
  const double rank = number("r", static_cast<double>(defaults.rank));
  if (!(rank >= 1 && rank <= kMaxLoraRank && rank == std::floor(rank)))
    refuse("{} has the r {}; it must be a whole number from 1 to {}", file, rank, kMaxLoraRank);
  try {
    const bool trains_head = (stored && stored->lora.trains_head) || saves_head(config, file);
    const SortedJson base = config["base_model_name_or_path"];
    AdapterDescription adapter{
        {static_cast<std::size_t>(rank), number("lora_alpha", defaults.alpha), number("lora_dropout", 0),
         config.value("use_rslora", false), targets_for(adapted_layers(tensors, config, file), config)},
        base.is_null() ? "" : base.get<std::string>(),
        stored ? stored->base_hash : ""};
    if (!adapter.lora.is_valid()) refuse("{} has a lora_alpha or a lora_dropout that is out of range", file);
    adapter.lora.trains_head = trains_head;
    take_names_of_modules(tensors, adapter.lora);
    read_trainable_tokens(config["trainable_token_indices"], adapter.lora, file);
    return adapter;
  } catch (const SortedJson::exception& error) {
    refuse("{} does not describe an adapter as PEFT does: {}", file, error.what());
  }
}

std::string peft_config_text(const AdapterDescription& adapter, const Network& network) {
  const LoraConfig& lora = adapter.lora;
  SortedJson config{{"peft_type", "LORA"},
                    {"task_type", network.has_input(kTokensInput) ? "CAUSAL_LM" : SortedJson()},
                    {"base_model_name_or_path", adapter.base_path},
                    {"r", lora.rank},
                    {"lora_alpha", lora.alpha},
                    {"lora_dropout", lora.dropout},
                    {"use_rslora", lora.is_rank_stabilized},
                    {"target_modules", lora_targets_of(network)},
                    {"fan_in_fan_out", network.adapters().front().is_transposed},
                    {"bias", "none"},
                    {"inference_mode", true}};
  if (lora.trains_head) config["modules_to_save"] = {without_adapter_prefix(network.adapter_head().front().layer())};
  for (const TokenAdapter& tokens : network.token_adapters()) {
    const std::vector<std::string_view> words = split(network.parameters()[tokens.table].name, '.');
    SortedJson& indices = config["trainable_token_indices"];
    (network.token_adapters().size() == 1 ? indices : indices[std::string(words.end()[-2])]) = lora.trainable_tokens;
  }
  // PEFT declares it an integer, and some of its readers insist.
  if (lora.alpha == std::floor(lora.alpha) && std::abs(lora.alpha) < 1e9)
    config["lora_alpha"] = static_cast<int>(lora.alpha);
  return config.dump(2, ' ', false, SortedJson::error_handler_t::replace) + '\n';
}

}  // namespace lockstep

#include "checkpoint/transformers_files.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "checkpoint/run_files.hpp"
#include "checkpoint/transformers_config.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

std::string config_text(const ModelDescription& model, std::optional<TokenId> padding, Storage storage) {
  const TextEncoding& text = model.encoding.text;
  SortedJson config = config_of(parse_transformer(model.layers).value(), storage);
  config["bos_token_id"] = or_null(text.start_of_text);
  config["eos_token_id"] = nullptr;
  if (padding) config["pad_token_id"] = *padding;
  if (!text.end_of_text.empty())
    config["eos_token_id"] =
        text.end_of_text.size() == 1 ? SortedJson(text.end_of_text.front()) : SortedJson(text.end_of_text);
  return config.dump(2) + '\n';
}

SortedJson object_in(const TextFiles& files, const char* name) {
  const SortedJson json = files.contains(name) ? parse_json(files.at(name), name) : SortedJson();
  return json.is_object() ? json : SortedJson::object();
}

// It must open in transformers 4 and 5, whichever wrote the `own` settings.
std::string tokenizer_config_text(const SortedJson& own, const TextEncoding& text, const Tokenizer& tokenizer) {
  // Without a class, transformers would choose one by the model, which has a pre-tokenizer and tokens of its own.
  constexpr const char* kPlainClass = "PreTrainedTokenizerFast";
  // Version 4 would add token_type_ids, which GPT-2 adds to its input, and Llama refuses.
  SortedJson settings{{"tokenizer_class", kPlainClass},
                      {"clean_up_tokenization_spaces", false},
                      {"model_input_names", {"input_ids", "attention_mask"}}};
  const auto name = [&](const char* key, std::size_t id) {
    if (id < tokenizer.spellings.size() && tokenizer.added_id(tokenizer.spellings[id]))
      settings[key] = tokenizer.spellings[id];
  };
  if (!text.end_of_text.empty()) name("eos_token", text.end_of_text.front());
  if (text.start_of_text) name("bos_token", *text.start_of_text);
  settings.update(own);
  if (settings["tokenizer_class"] == "TokenizersBackend") settings["tokenizer_class"] = kPlainClass;
  if (const auto extra = settings.find("extra_special_tokens"); extra != settings.end() && extra->is_array()) {
    settings["additional_special_tokens"] = *extra;
    settings.erase("extra_special_tokens");
  }
  return settings.dump(2) + '\n';
}

}  // namespace

std::string token_named(const TextFiles& files, const char* key) {
  for (const char* const name : {kTokenizerConfigName, kSpecialTokensName}) {
    SortedJson token = object_in(files, name)[key];
    if (token.is_object()) token = SortedJson(token["content"]);
    if (token.is_string()) return token;
  }
  return "";
}

std::optional<TokenId> named_token(const TextFiles& files, const char* key, const Tokenizer& tokenizer) {
  return tokenizer.id_of(token_named(files, key));
}

ChatTemplateFiles chat_template_in(const TextFiles& files, const std::filesystem::path& folder) {
  const auto text_of = [&](const std::string& name) { return files.contains(name) ? files.at(name) : ""; };
  if (files.contains(kChatTemplateName))
    return {folder / kChatTemplateName, text_of(kChatTemplateName),
            text_of(fmt::format("{}/tool_use.jinja", kChatTemplatesFolder))};
  ChatTemplateFiles found{"the chat_template in " + (folder / kTokenizerConfigName).string()};
  SortedJson listed = object_in(files, kTokenizerConfigName)["chat_template"];
  if (listed.is_string()) found.text = listed;
  for (SortedJson& one : listed) {
    if (!one.is_object() || !one["template"].is_string()) continue;
    if (one["name"] == "default") found.text = one["template"];
    if (one["name"] == "tool_use") found.tool_use = one["template"];
  }
  return found;
}

void replace_chat_template(TextFiles& files, std::string text) {
  std::erase_if(files, [](const auto& file) { return file.first.ends_with(".jinja"); });
  files[kChatTemplateName] = std::move(text);
  if (SortedJson config = object_in(files, kTokenizerConfigName); config.erase("chat_template") > 0)
    files[kTokenizerConfigName] = config.dump(2) + '\n';
}

TextEncoding special_tokens_in(const SortedJson& config, std::size_t vocabulary) {
  const auto ids_under = [&](const char* key) {
    std::vector<std::int32_t> ids;
    for (const SortedJson& id : config.contains(key) ? config[key] : SortedJson()) {
      if (id.is_number_integer() && id >= 0 && id < vocabulary) ids.push_back(id);
    }
    return ids;
  };
  const std::vector<std::int32_t> starts = ids_under("bos_token_id");
  return {.end_of_text = ids_under("eos_token_id"),
          .start_of_text = starts.empty() ? std::nullopt : std::optional(starts.front())};
}

ModelDescription describe_language_model(const SortedJson& given, const TransformerSpec& spec) {
  SortedJson config = SortedJson::parse(spec.architecture().hub_defaults);
  config.update(given);
  ModelDescription model{
      spec.text(), std::min(spec.count("positions"), kMaxDefaultContext), {Loss::ce, spec.count("vocabulary")}};
  model.encoding.text = special_tokens_in(config, model.task.outputs);
  model.encoding.text.context = model.features;
  return model;
}

void tidy_language_model(std::vector<StoredTensor>& tensors, ModelDescription* model) {
  std::erase_if(tensors, [](const StoredTensor& tensor) {
    return (tensor.name.ends_with(".attn.bias") && tensor.shape.size() > 1) ||
           tensor.name.ends_with(".attn.masked_bias") || tensor.name.ends_with(".rotary_emb.inv_freq");
  });
  const auto named = [&](const std::string& name) { return std::ranges::find(tensors, name, &StoredTensor::name); };
  if (named("wte.weight") != tensors.end()) {
    for (StoredTensor& tensor : tensors)
      tensor.name.insert(0, lies_under(tensor.name, "lm_head") ? "" : "transformer.");
  }
  std::optional<TransformerSpec> spec = parse_transformer(model == nullptr ? "" : model->layers);
  const auto head = named("lm_head.weight");
  if (!spec || spec->real("tied") == 0 || head == tensors.end()) return;
  // Some files hold a tied head twice. If the two differ, transformers does not tie them.
  const auto table = named(spec->head() + ".weight");
  if (table == tensors.end()) {
    head->name = spec->head() + ".weight";
  } else if (std::ranges::equal(head->bytes, table->bytes)) {
    tensors.erase(head);
  } else {
    spec->set("tied", 0);
    model->layers = spec->text();
  }
}

TextFiles transformers_files(const ModelDescription& model, TextFiles files, const Tokenizer* tokenizer,
                             Storage storage) {
  std::optional<TokenId> padding;
  if (tokenizer != nullptr) {
    padding = named_token(files, "pad_token", *tokenizer);
    files[kTokenizerConfigName] =
        tokenizer_config_text(object_in(files, kTokenizerConfigName), model.encoding.text, *tokenizer);
  }
  const SortedJson own = object_in(files, kHubConfigName)["pad_token_id"];
  if (own.is_number_unsigned() && own < model.task.outputs) padding = own.get<TokenId>();
  if (padding && std::cmp_greater_equal(*padding, model.task.outputs)) padding.reset();
  files[kHubConfigName] = config_text(model, padding, storage);
  // Where there is such a file, generate() stops at its tokens alone.
  if (files.contains(kGenerationConfigName) && !model.encoding.text.end_of_text.empty()) {
    SortedJson generation = object_in(files, kGenerationConfigName);
    generation["eos_token_id"] = object_in(files, kHubConfigName)["eos_token_id"];
    files[kGenerationConfigName] = generation.dump(2) + '\n';
  }
  return files;
}

}  // namespace lockstep

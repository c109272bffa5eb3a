#pragma once

// A language model's files, as Hugging Face's transformers reads and writes them.

#include <filesystem>
#include <map>
#include <string>

#include "checkpoint/model_file.hpp"
#include "core/json.hpp"
#include "data/text/text_source.hpp"
#include "data/text/tokenizer.hpp"
#include "models/transformer_spec.hpp"

namespace lockstep {

/// The contents of small files, by their names.
using TextFiles = std::map<std::string, std::string>;

inline constexpr const char* kTokenizerName = "tokenizer.json";
inline constexpr const char* kTokenizerConfigName = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensName = "special_tokens_map.json";
inline constexpr const char* kGenerationConfigName = "generation_config.json";
inline constexpr const char* kChatTemplateName = "chat_template.jinja";

/// By default a sample is as long as the model allows, up to this.
inline constexpr std::size_t kMaxDefaultContext = 1024;

inline constexpr const char* kChatTemplatesFolder = "additional_chat_templates";

/// From a config.json, and the settings that it holds.
ModelDescription describe_language_model(const SortedJson& given, const TransformerSpec& spec);

/// Its `eos_token_id` and `bos_token_id`, as far as they are below `vocabulary`.
TextEncoding special_tokens_in(const SortedJson& config, std::size_t vocabulary);

/// Gives tensors today's names, and drops those that hold no weights. Unties the head of a `model`, which may be null,
/// if the file has one of its own.
void tidy_language_model(std::vector<StoredTensor>& tensors, ModelDescription* model);

/// The token that tokenizer_config.json, or else special_tokens_map.json, names under a key such as eos_token: its
/// text, which is empty if there is none, and its id.
std::string token_named(const TextFiles& files, const char* key);
std::optional<TokenId> named_token(const TextFiles& files, const char* key, const Tokenizer& tokenizer);

/// Without its named tokens. `folder` is for messages.
ChatTemplateFiles chat_template_in(const TextFiles& files, const std::filesystem::path& folder);
/// Leaves `text` as the only one.
void replace_chat_template(TextFiles& files, std::string text);

/// What goes beside the weights: config.json, and `tokenizer_files`, with the settings that they lack.
/// A config.json among those supplies the padding token.
TextFiles transformers_files(const ModelDescription& model, TextFiles tokenizer_files, const Tokenizer* tokenizer,
                             Storage storage = Storage::fp32);

}  // namespace lockstep

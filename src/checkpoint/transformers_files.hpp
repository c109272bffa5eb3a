#pragma once

// A language model's files, as Hugging Face's transformers reads and writes them.

#include <map>
#include <string>

#include "checkpoint/model_file.hpp"
#include "core/json.hpp"
#include "data/text/tokenizer.hpp"

namespace lockstep {

/// The contents of small files, by their names.
using TextFiles = std::map<std::string, std::string>;

inline constexpr const char* kTokenizerName = "tokenizer.json";
inline constexpr const char* kTokenizerConfigName = "tokenizer_config.json";

/// By default a sample is as long as the model allows, up to this.
inline constexpr std::size_t kMostUsualContext = 1024;

/// From a config.json. Refuses by name a setting that would change the result and is not implemented.
ModelDescription describe_language_model(const SortedJson& config, const std::string& file);

/// Its `eos_token_id` and `bos_token_id`, as far as they are below `vocabulary`.
TextEncoding special_tokens_in(const SortedJson& config, std::size_t vocabulary);

/// Gives tensors today's names, and drops those that hold no weights. `model` is as in `--model`, or empty.
void tidy_language_model(std::vector<StoredTensor>& tensors, const std::string& model);

/// What goes beside the weights: config.json, and `tokenizer_files`, with the settings that they lack.
TextFiles transformers_files(const ModelDescription& model, TextFiles tokenizer_files, const Tokenizer* tokenizer);

}  // namespace lockstep

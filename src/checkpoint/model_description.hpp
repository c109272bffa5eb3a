#pragma once

// What a model's file says beside its weights: all that `eval` needs to use them.

#include <optional>
#include <string>
#include <string_view>

#include "data/labels.hpp"
#include "data/normalization.hpp"
#include "nn/lora.hpp"

namespace lockstep {

struct AdapterDescription {
  LoraConfig lora;
  std::string base_path;
  std::string base_hash;  ///< Of the base's weights. Empty until they are read, unless lockstep trained the adapter.
};

struct ModelDescription {
  std::string layers;  ///< As in `--model`.
  std::size_t features = 0;
  Task task;
  Normalization normalization;
  Encoding encoding;
  std::optional<AdapterDescription> adapter;  ///< The file then has only its tensors.

  Shape input() const { return encoding.image.shape.is_image() ? encoding.image.shape : Shape{features}; }
  bool is_language_model() const { return encoding.text.context > 0; }
};

std::string to_json_text(const ModelDescription& description);
/// `origin` names the file in messages.
ModelDescription parse_model_description(std::string_view json, const std::string& origin);

[[noreturn]] void refuse_description(const std::string& origin, std::string_view cause);

}  // namespace lockstep

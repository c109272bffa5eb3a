#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

class Builder;
class TransformerSpec;
struct Value;

/// A setting of a transformer.
struct Setting {
  enum class Kind { count, rate, flag, real };

  std::string_view name;  ///< In `--model`.
  Kind kind;
  std::string_view hub_key;  ///< In a config.json, with a slash between its levels.
  // Saved models leave out what was not given, so no default may ever change.
  std::optional<double> default_value;
  double (*derive_default)(const TransformerSpec&) = nullptr;  ///< From other settings.
  std::string_view hub_alias;                                  ///< Another key for it, which wins.

  bool has_default() const { return default_value || derive_default != nullptr; }
};

/// A part of layers' names that transformers 5 has changed in its modules, and so in PEFT's adapters, but not in its
/// files.
struct Renaming {
  std::string_view in_files;
  std::string_view in_modules;
};

/// All that is particular to a family of transformers. Each is defined in one file.
struct Architecture {
  std::string_view name;  ///< In `--model`, and as the model_type of a config.json.
  std::string_view hub_class;
  std::string_view embedding;     ///< A language model's table of tokens, which a tied head shares.
  std::vector<Setting> settings;  ///< In the order in which saved models list them.
  /// JSON: what transformers takes for a key that is absent, where that is not lockstep's own default.
  std::string_view hub_defaults;
  /// JSON: for each key that has no setting, the values that are implemented, or that its list may hold.
  std::string hub_constants;
  /// They apply in this order, to names that start as the first does.
  std::vector<Renaming> renamings;

  // It has one of these two. They refuse settings that are missing, or that do not fit together.
  void (*build_language_model)(const Builder& net, Value tokens, const TransformerSpec& spec) = nullptr;
  Value (*build_image_classifier)(Builder net, const TransformerSpec& spec, std::size_t classes) = nullptr;

  bool is_language_model() const { return build_language_model != nullptr; }
};

Architecture gpt2_architecture();
std::vector<Architecture> llama_architectures();
Architecture vit_architecture();

/// The registry.
std::span<const Architecture> architectures();

/// Converts the name of a layer or a tensor, by any architecture's renamings.
std::string name_in_modules(std::string name_in_files);

/// Null if there is none of that name.
const Architecture* find_architecture(std::string_view name);

}  // namespace lockstep

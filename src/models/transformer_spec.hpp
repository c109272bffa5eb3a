#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

enum class Family { gpt2, llama };

/// A setting of a language model, as `--model` and each family's config.json name it.
struct TransformerKey {
  enum class Kind { count, rate, flag, real };

  std::string_view name;
  Kind kind;
  std::string_view in_gpt2;  ///< Empty if the family lacks it, like `in_llama`.
  std::string_view in_llama;

  std::string_view in_config(Family family) const { return family == Family::gpt2 ? in_gpt2 : in_llama; }
};

std::span<const TransformerKey> transformer_keys();

/// A language model: "gpt2:layers=4,width=128".
class TransformerSpec {
 public:
  explicit TransformerSpec(Family family) : family_(family) {}

  Family family() const { return family_; }
  std::string family_name() const { return family_ == Family::gpt2 ? "gpt2" : "llama"; }
  std::string text() const;

  /// Refuses a value that is out of range, in words that start with `what`.
  void set(std::string_view key, double value, std::string_view what = "--model");
  bool has(std::string_view key) const { return given_.contains(key); }

  /// As given, or by default.
  double real(std::string_view key) const;
  std::size_t count(std::string_view key) const { return static_cast<std::size_t>(real(key)); }

  /// With the settings of `base` where this has none.
  TransformerSpec over(const TransformerSpec& base) const;

  /// Refuses settings that are missing, or that do not fit together.
  void check() const;

  /// The name of the layer whose weights give the logits.
  std::string head() const;

 private:
  Family family_;
  std::map<std::string, double, std::less<>> given_;
};

/// Empty if `text` names no language model.
std::optional<TransformerSpec> parse_transformer(std::string_view text);

}  // namespace lockstep

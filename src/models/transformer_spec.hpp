#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "models/architecture.hpp"

namespace lockstep {

/// A transformer: "gpt2:layers=4,width=128".
class TransformerSpec {
 public:
  explicit TransformerSpec(const Architecture& architecture) : architecture_(&architecture) {}

  const Architecture& architecture() const { return *architecture_; }
  std::string text() const;

  /// Refuses a value that is out of range, in words that start with `what`.
  void set(std::string_view key, double value, std::string_view what = "--model");
  bool has(std::string_view key) const { return given_.contains(key); }

  /// As given, or else its default, or else 0.
  double real(std::string_view key) const;
  std::size_t count(std::string_view key) const { return static_cast<std::size_t>(real(key)); }

  /// With the settings of `base` where this has none.
  TransformerSpec over(const TransformerSpec& base) const;

  /// The first setting in which `other` would compute something else from the same weights, as "width=64"; or nothing.
  std::string difference_from(const TransformerSpec& other) const;

  /// Refuses to build the model unless `rule` holds.
  void require(bool holds, std::string_view rule) const;

  /// The name of the layer whose weights give the logits.
  std::string head() const;

 private:
  const Architecture* architecture_;
  std::map<std::string, double, std::less<>> given_;
};

/// Empty if `text` names no transformer.
std::optional<TransformerSpec> parse_transformer(std::string_view text);

}  // namespace lockstep

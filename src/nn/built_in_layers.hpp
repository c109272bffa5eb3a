#pragma once

// The layers that only lockstep's own models use. They are not public, and so may change.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/parameter.hpp"
#include "lockstep/builder.hpp"

namespace lockstep {

/// `key` sets its masks apart from those of other layers. For `Builder::dropout`, its place in the graph does.
Value keyed_dropout(const Builder& net, std::string_view name, Value x, double rate, std::uint64_t key);

/// Compares the model's `outputs` with the labels, and ends the graph.
Value label_loss(const Builder& net, Value outputs);

// For tables, on the host.

/// A column of a table, with a vector to learn for each of its values.
struct EmbeddedColumn {
  std::string name;
  std::size_t rows = 0;
  std::size_t width = 0;
};

/// Appends each column's vector to `features`. It is a network's first layer.
Value embed_columns(const Builder& net, std::string_view name, Value features, std::span<const EmbeddedColumn> columns);
/// Appends the dot product of each pair of equal width, to what `embed_columns` gave.
Value interact(const Builder& net, std::string_view name, Value x, std::span<const EmbeddedColumn> columns);

// For language models.

/// Of the starting weights of transformers' language models.
inline constexpr double kTransformerStddev = 0.02;

/// The vectors of some tokens, and the table that they came from.
struct Embedding {
  Value vectors;
  ParameterId table = 0;
};

Embedding token_embedding(const Builder& net, std::string_view name, Value tokens, std::size_t vocabulary,
                          std::size_t width);
Value position_embedding(const Builder& net, std::string_view name, Value tokens, std::size_t positions,
                         std::size_t width);
/// A linear layer whose weights are [inputs x outputs], as GPT-2 has them.
Value transposed_linear(const Builder& net, std::string_view name, Value x, std::size_t features,
                        LinearOptions options);
Value rotary(const Builder& net, std::string_view name, Value x, std::vector<float> frequencies);
/// Gives each token's loss in predicting the next. The weights are those of `embedding`, if they are `tied`.
Value next_token_head(const Builder& net, std::string_view name, Value x, const Embedding& embedding, bool tied);

}  // namespace lockstep

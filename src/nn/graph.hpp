#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "core/input.hpp"
#include "core/norm_groups.hpp"
#include "core/parameter.hpp"
#include "lockstep/builder.hpp"
#include "nn/layer.hpp"

namespace lockstep {

/// Whether `value` is the output of that node. A value's index counts the nodes, or else the graph's inputs.
inline bool is_output_of(const Value& value, std::size_t node) { return !value.is_input && value.index == node; }

/// A layer in its place in a graph.
struct Node {
  std::unique_ptr<Layer> layer;
  std::string name;    ///< For messages: "layer 2 (dense, 128 wide)".
  std::string module;  ///< A linear layer's name in PEFT, which LoRA's targets and tensors go by.
  std::vector<Value> inputs;
  Shape shape;
  Traits traits;
  std::vector<ParameterId> parameters;  ///< Its own, or those of an earlier node, as for a tied head.
  Range flat_range;                     ///< Of its own that are not frozen.
  Wiring wiring;
  bool reader_undoes_relu = false;  ///< If one is fused, the layer that reads the output takes the gradient through it.
  std::size_t block = 0;            ///< The model's block that it belongs to, from 1; or 0.

  bool backward_reads_input() const { return traits.backward_reads_input || wiring.before == Fused::relu; }
  bool backward_undoes_relu() const { return wiring.after == Fused::relu && !reader_undoes_relu; }
  bool backward_reads_output() const { return traits.backward_reads_output || backward_undoes_relu(); }
};

/// The parameters of one layer's LoRA.
struct Adapter {
  ParameterId weight = 0;  ///< Of the layer itself.
  ParameterId a = 0;
  ParameterId b = 0;
  bool is_transposed = false;  ///< The weight is [inputs x outputs].
  std::string module;          ///< As in `Node`.
};

/// The rows that an adapter trains in place of some of a frozen table of tokens.
struct TokenAdapter {
  ParameterId table = 0;
  ParameterId rows = 0;
};

/// Writes a parameter's starting values over zeros, in the order of a file. The key is that of its layer.
using Initializer = std::function<void(RandomKey key, std::span<float> values)>;

/// What a `Builder` records, and what rewrites change. Nodes are in the order in which they run.
struct Graph {
  struct Start {
    Initializer initialize;  ///< Empty for zeros.
    /// Counts only layers with parameters, so that adding dropout to a model leaves its starting weights as they were.
    std::uint64_t layer = 0;
  };

  std::vector<Input> inputs;  ///< The first has the samples themselves.
  std::vector<Node> nodes;
  std::vector<Parameter> parameters;
  std::vector<Start> starts;                 ///< For each parameter.
  std::vector<SparseTensor> sparse_tensors;  ///< The first in the flat buffers. Their gradients are kept apart.
  std::vector<Adapter> adapters;             ///< Their parameters, and those of the next, come after all others.
  std::vector<TokenAdapter> token_adapters;
  NormGroups groups;  ///< Where a batch may be cut.
  std::size_t blocks = 0;
  std::size_t flat_size = 0;              ///< The floats in a flat buffer, padding included.
  std::vector<std::size_t> cache_widths;  ///< For each attention layer, the keys and values of one position.

  std::size_t head_tensors = 0;  ///< Of a classifier's head that an adapter trains whole. They come last.
  Value sample;                  ///< What `Builder::input` gives.

  /// `options` must outlive the result.
  Builder builder(const BuildOptions& options) { return {*this, options}; }

  /// Declares something that the data must supply.
  Value add_input(const Input& input);

  std::size_t cache_floats() const { return std::reduce(cache_widths.begin(), cache_widths.end()); }

  /// Gives `parameter` to `node`, and unless it is frozen, a place at the end of the flat buffers.
  Parameter& add_parameter(Node& node, Parameter parameter, Initializer initialize);

  /// The last node with a weight matrix or filters, which gives the outputs. Null if there is none.
  Node* head();
};

}  // namespace lockstep

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/norm_groups.hpp"
#include "core/parameter.hpp"
#include "nn/layer.hpp"

namespace lockstep {

/// A tensor in a graph. Value 0 is the network's input, and value i + 1 the output of node i.
struct Value {
  std::size_t id = 0;
  Shape shape;
};

/// A layer in its place in a network.
struct Node {
  std::unique_ptr<Layer> layer;
  std::string name;  ///< For messages: "layer 2 (dense, 128 wide)".
  std::vector<Value> inputs;
  Shape shape;
  Traits traits;
  Range parameters;  ///< In the flat buffers; empty if it has none.
  Wiring wiring;
  bool reader_undoes_relu = false;  ///< If one is fused, the layer that reads the output takes the gradient through it.
};

/// What a `Builder` records. The last node gives the output.
struct Graph {
  Shape input;
  bool is_sparse = false;  ///< Its input is.
  NormGroups groups;       ///< Where a batch may be cut.
  std::vector<Node> nodes;
  std::vector<Parameter> parameters;
  std::vector<SparseTensor> sparse_tensors;  ///< The first parameters, whose gradients are kept apart.
  std::size_t flat_size = 0;                 ///< The floats in a flat buffer, padding included.
  std::size_t cache_floats = 0;              ///< The keys and values of one position, over all layers.
};

/// A static graph of layers, and how their parameters lie in one flat buffer. It holds no weights.
class Network {
 public:
  /// Fuses what it can.
  explicit Network(Graph graph);

  Shape input() const { return graph_.input; }
  std::size_t outputs() const { return graph_.nodes.back().shape.size(); }
  bool is_sparse() const { return graph_.is_sparse; }
  NormGroups groups() const { return graph_.groups; }
  std::span<const Node> nodes() const { return graph_.nodes; }
  std::span<const Parameter> parameters() const { return graph_.parameters; }
  std::span<const SparseTensor> sparse_tensors() const { return graph_.sparse_tensors; }
  /// Where those end.
  std::size_t sparse_floats() const {
    return sparse_tensors().empty() ? 0 : round_up(sparse_tensors().back().range.end, kCacheLineFloats);
  }
  std::size_t flat_size() const { return graph_.flat_size; }

  std::size_t cache_floats() const { return graph_.cache_floats; }

  /// As PyTorch counts them, without batch norm's statistics.
  std::size_t parameter_count() const;

  /// They ascend, and cover all parameters. Unless they are to be `separates_no_decay`, vectors count as matrices.
  std::vector<ParameterRun> runs(bool separates_no_decay = false) const;

  /// Where each layer's parameters start.
  std::vector<std::size_t> layer_starts() const;

  /// PyTorch's starting distributions, on the host.
  void initialize(std::uint64_t seed, std::span<float> weights) const;

 private:
  Graph graph_;
};

}  // namespace lockstep

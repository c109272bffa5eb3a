#pragma once

#include <optional>
#include <span>
#include <vector>

#include "nn/graph.hpp"

namespace lockstep {

/// A finished graph. It holds no weights.
class Network {
 public:
  /// Fuses what it can.
  explicit Network(Graph graph);

  std::span<const Input> inputs() const { return graph_.inputs; }
  bool has_input(std::string_view name) const;
  Shape sample_shape() const { return inputs().front().shape; }
  bool is_sparse() const { return inputs().front().type == InputType::sparse_rows; }
  /// Whether it takes sequences of any length, end to end. Its samples are then their single tokens.
  bool is_packed() const { return has_input(kScoredRowsInput); }
  /// 0 for a model that takes no text.
  std::size_t tokens_per_sample() const { return has_input(kTokensInput) ? sample_shape().size() : 0; }

  std::span<const Node> nodes() const { return graph_.nodes; }
  /// The nodes of the model itself: all but a loss without parameters.
  std::span<const Node> layers() const;
  /// What the model predicts. Nothing if its head is also its loss, since the logits then never all exist.
  std::optional<Value> output() const;
  std::size_t outputs() const { return output().value_or(Value()).shape.size(); }
  /// One, or one for each token or pixel. It is a sample's weight in the mean loss.
  std::size_t losses_per_sample() const { return nodes().back().shape.size(); }
  NormGroups groups() const { return graph_.groups; }
  std::size_t blocks() const { return graph_.blocks; }
  std::size_t cache_floats() const { return graph_.cache_floats(); }
  std::span<const std::size_t> cache_widths() const { return graph_.cache_widths; }

  std::span<const Parameter> parameters() const { return graph_.parameters; }
  std::span<const Adapter> adapters() const { return graph_.adapters; }
  std::span<const TokenAdapter> token_adapters() const { return graph_.token_adapters; }
  std::span<const Parameter> adapter_parameters() const {
    return parameters().last(2 * adapters().size() + token_adapters().size() + graph_.head_tensors);
  }
  /// Of those, the tensors of a classifier's head, which stand in for the base's.
  std::span<const Parameter> adapter_head() const { return parameters().last(graph_.head_tensors); }
  std::span<const Parameter> base_parameters() const {
    return parameters().first(parameters().size() - adapter_parameters().size());
  }
  /// The base's, and the adapter's head under the base's names: what a merged model has.
  std::vector<Parameter> merged_parameters() const;
  /// Those that a run stores: the adapter's, if there is one, and otherwise all.
  std::span<const Parameter> saved_parameters() const {
    return adapters().empty() ? parameters() : adapter_parameters();
  }
  /// As PyTorch counts them, without batch norm's statistics.
  std::size_t parameter_count() const;
  /// From the parameter's initializer, in the order of a file.
  std::vector<float> starting_values(ParameterId id, std::uint64_t seed) const;

  // The flat buffers, which hold all that is not frozen.

  std::size_t flat_size() const { return graph_.flat_size; }
  std::span<const SparseTensor> sparse_tensors() const { return graph_.sparse_tensors; }
  /// Where the sparse tensors end.
  std::size_t sparse_floats() const {
    return sparse_tensors().empty() ? 0 : round_up(sparse_tensors().back().range.end, kCacheLineFloats);
  }
  Range dense_range() const { return {sparse_floats(), flat_size()}; }

  /// They ascend, and cover all parameters in the flat buffers. Vectors count as matrices, unless the caller
  /// `separates_no_decay`.
  std::vector<ParameterRun> runs(bool separates_no_decay = false) const;
  /// Where each layer's parameters start.
  std::vector<std::size_t> layer_starts() const;

 private:
  Graph graph_;
};

}  // namespace lockstep

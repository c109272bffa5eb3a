#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/choices.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/monitor.hpp"
#include "nn/graph.hpp"
#include "nn/lora.hpp"

namespace lockstep {

struct LossOptions {
  Loss kind = Loss::ce;
  float smoothing = 0;  ///< In training.
  bool has_class_weights = false;
  const CustomLoss* custom = nullptr;  ///< Replaces the built-in maths, on the host, and needs the `monitor`.
  Monitor* monitor = nullptr;
};

/// What a run chooses for whatever model it builds.
struct BuildOptions {
  std::size_t norm_group = 32;
  std::function<bool(std::string_view tensor)> is_frozen = [](std::string_view) { return false; };
  StoredTypes stored_types;  ///< Frozen matrices of dense layers and embeddings keep these.
  LossOptions loss;
  std::optional<LoraConfig> lora;
  bool is_packed = false;          ///< As in `Network`, for a language model.
  bool generates = false;          ///< A packed one then gives logits, and not losses.
  std::size_t logit_multiple = 1;  ///< As in `Preferences`.

  std::vector<std::int32_t> trainable_tokens() const {
    return lora ? lora->trainable_tokens : std::vector<std::int32_t>();
  }
};

/// A dense layer on each token. Its weights start normal, and its bias at 0.
struct LinearShape {
  std::size_t outputs = 0;
  bool has_bias = false;
  bool is_transposed = false;  ///< As in `op::DenseView`.
  double stddev = 0.02;
};

struct AttentionShape {
  op::Heads heads;
  double dropout = 0;
  std::size_t window = 0;  ///< The most positions that a token attends to, its own included. 0 for all.
};

/// The vectors of some tokens, and the table that they came from.
struct Embedding {
  Value vectors;
  ParameterId table = 0;
};

/// A column of a table, with a vector to learn for each of its values.
struct EmbeddedColumn {
  std::string name;
  std::size_t rows = 0;
  std::size_t width = 0;
};

struct ConvShape {
  std::size_t channels = 0;
  std::size_t size = 3;
  std::size_t stride = 1;

  /// As in torchvision's ResNet: no bias, and normal starting weights that suit the ReLU after them.
  bool feeds_norm = false;
};

/// Records layers in a graph, in the order in which they run. It knows their shapes, and refuses one that does not fit
/// its input before any memory is taken. It is cheap to copy. Each layer is defined in its file in layers/.
///
/// A layer's `name` is its PyTorch twin's within the scope, and starts the names of its tensors.
class Builder {
 public:
  Builder(Graph& graph, const BuildOptions& options) : graph_(&graph), options_(&options) {}

  /// Declares something that the data must supply.
  Value input(const Input& input);
  Builder scope(std::string_view name) const;
  /// The layers that the result records form one block, such as a transformer's. A block within another is part of it.
  Builder block() const;

  /// It flattens an image by itself.
  Value dense(std::string_view name, Value x, std::size_t outputs);
  Value conv(std::string_view name, Value x, ConvShape shape);
  Value max_pool(std::string_view name, Value x, Window window);
  Value average_pool(std::string_view name, Value x);
  Value layer_norm(std::string_view name, Value x);
  Value batch_norm(std::string_view name, Value x);
  Value activation(std::string_view name, Value x, Activation kind);
  Value relu(std::string_view name, Value x) { return activation(name, x, Activation::relu); }
  /// `key` sets its masks apart from those of other layers. By default its place in the graph does.
  Value dropout(std::string_view name, Value x, double rate, std::uint64_t key);
  Value dropout(std::string_view name, Value x, double rate) {
    return rate > 0 ? dropout(name, x, rate, graph_->nodes.size()) : x;
  }
  /// In the order channel, row, column.
  Value flatten(std::string_view name, Value x);
  Value add(std::string_view name, Value x, Value y);
  Value multiply(std::string_view name, Value x, Value y);

  // For tables, on the host.

  /// Appends each column's vector to `features`. It is a network's first layer.
  Value embed_columns(std::string_view name, Value features, std::span<const EmbeddedColumn> columns);
  /// Appends the dot product of each pair of equal width, to what `embed_columns` gave.
  Value interact(std::string_view name, Value x, std::span<const EmbeddedColumn> columns);

  // For language models.

  Embedding token_embedding(std::string_view name, Value tokens, std::size_t vocabulary, std::size_t width);
  Value position_embedding(std::string_view name, Value tokens, std::size_t positions, std::size_t width);
  Value linear(std::string_view name, Value x, LinearShape shape);
  /// With a `width`, it treats each run of that many channels alike and apart, such as each head's.
  Value rms_norm(std::string_view name, Value x, float epsilon, std::size_t width = 0);
  Value rotary(std::string_view name, Value x, std::vector<float> frequencies);
  /// `inputs` are the queries, keys and values, or one with all three side by side.
  Value attention(std::string_view name, std::vector<Value> inputs, AttentionShape shape);
  /// Gives each token's loss in predicting the next. The weights are those of `embedding`, if they are `tied`.
  Value next_token_head(std::string_view name, Value x, const Embedding& embedding, bool tied);

  /// Compares the model's `outputs` with the labels, and ends the graph.
  Value loss(Value outputs);

  /// `layer` and `monitor` must outlive the graph.
  Value custom(std::string_view name, Value x, const CustomLayer& layer, const std::string& kind, Monitor& monitor);

 private:
  /// One layer, as it is being recorded.
  class Draft {
   public:
    /// `kind` is for messages, as in "dense, 128 wide".
    Draft(const Builder& builder, std::string_view name, std::string_view kind);

    /// The result holds until the next is added. Without an initializer it starts at 0.
    Parameter& parameter(std::string_view tensor, std::vector<std::size_t> shape, Role role,
                         Initializer initialize = {});
    /// A matrix named "weight" that only matmuls and lookups read, so that it can stay in 16 bits if it is frozen.
    ParameterId weight_matrix(std::vector<std::size_t> shape, Initializer initialize, std::size_t row_multiple = 1);

    /// Such a matrix with a row for each token, which a head can multiply by.
    ParameterId token_table(std::size_t vocabulary, std::size_t width);
    /// Keeps the gradient of a parameter apart, as rows of `width`, of which a batch touches few.
    void make_sparse(const Parameter& parameter, std::size_t width);
    /// One that an earlier layer owns. Its gradient is whole only after that layer's backward.
    void borrow(ParameterId id);
    Value finish(std::unique_ptr<Layer> layer, std::vector<Value> inputs, Shape output, Traits traits = {});

    const std::string& name() const { return node_.name; }
    bool learns() const { return node_.wiring.learns; }

    void require_image(Shape input) const;
    /// What `window` makes of `input`.
    Shape windowed(Shape input, Window window) const;

   private:
    Parameter described(std::string_view tensor, std::vector<std::size_t> shape, Role role) const;

    Graph& graph_;
    const BuildOptions& options_;
    std::string prefix_;
    Node node_;
  };

  void tie(const Embedding& embedding, Draft& head);

  Graph* graph_;
  const BuildOptions* options_;
  std::string prefix_;  ///< Empty, or with a dot at its end.
  std::size_t block_ = 0;
};

}  // namespace lockstep

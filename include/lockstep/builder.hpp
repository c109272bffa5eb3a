#pragma once

// Defines a model, layer by layer. docs/guides/write-a-model.md has an example, and docs/model-builder.md the rules.

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/activation.hpp"
#include "lockstep/shape.hpp"

namespace lockstep {

/// A tensor in a model: an input, or the output of a layer. It stands for a whole batch, and holds no numbers.
struct Value {
  Shape shape;  ///< Of one sample.

  // For the library's own use.
  std::size_t index = 0;
  bool is_input = false;
};

/// A row has only features, and a sequence has tokens and features.
enum class Axis { channels, height, width, features = channels, tokens = height };

enum class Interpolation { nearest, bilinear };

struct LinearOptions {
  bool bias = true;
  /// If it is given, the weights start normal and the bias at 0. Otherwise both start as in PyTorch.
  std::optional<double> stddev = {};
};

struct ConvOptions {
  std::size_t size = 3;
  std::size_t stride = 1;
  std::size_t padding = 0;
  bool bias = true;
  std::optional<double> stddev = {};  ///< As for a linear layer.
};

struct PoolOptions {
  std::size_t size = 2;
  std::size_t stride = size;
  std::size_t padding = 0;
};

struct AttentionOptions {
  std::size_t heads = 1;
  bool causal = false;
  double dropout = 0;
  std::size_t window = 0;  ///< If causal, the most tokens that one attends to, itself included. 0 for all.
};

struct ParameterOptions {
  double mean = 0;  ///< The starting values are drawn from a normal distribution. By default all are 0.
  double stddev = 0;
  bool batch_axis = false;  ///< Files have it with a first axis of size 1, as in torch.zeros(1, 197, 768).
};

struct BuildOptions;
struct Graph;

/// Records a model's layers in the order in which they run. It is cheap to copy, and lasts as long as the call of the
/// model's function. A layer that does not fit its input throws an `Error` with the layer's name and the shapes.
///
/// That order decides the starting weights. C++ does not fix the order of a call's arguments, so record at most one
/// layer among them.
///
/// A layer's `name`, behind its scopes, starts the names of its tensors, as a module's name does in PyTorch.
class Builder {
 public:
  /// The whole sample, in the data's shape.
  Value input() const;
  /// The sample as several inputs, which take its values one after another, each in PyTorch's order:
  ///   const auto [image, age] = net.inputs({{3, 32, 32}, {1}});
  template <std::size_t Count>
  std::array<Value, Count> inputs(const Shape (&shapes)[Count]) {
    std::array<Value, Count> values;
    split_input(shapes, values);
    return values;
  }

  /// Its layers' names start with `name` and a dot.
  Builder scope(std::string_view name) const;
  /// Its layers form one block, which is sharded and recomputed as a whole. A block within another is part of that.
  Builder block() const;

  // Layers with weights.

  /// On a row, or on each token of a sequence. LoRA adapts these.
  Value linear(std::string_view name, Value x, std::size_t features, LinearOptions options = {});
  Value conv(std::string_view name, Value x, std::size_t channels, ConvOptions options = {});
  Value conv_transpose(std::string_view name, Value x, std::size_t channels, ConvOptions options = {});
  /// A learnt tensor, as torch.nn.Parameter. Every sample gets the same.
  Value parameter(std::string_view name, Shape shape, ParameterOptions options = {});

  Value batch_norm(std::string_view name, Value x);
  Value group_norm(std::string_view name, Value x, std::size_t groups, float epsilon = 1e-5F);
  Value layer_norm(std::string_view name, Value x, float epsilon = 1e-5F);
  /// With a `width`, each run of that many features, such as one attention head, is normalised separately, and all
  /// runs share one weight of that size.
  Value rms_norm(std::string_view name, Value x, float epsilon, std::size_t width = 0);

  // Arithmetic.

  Value activation(std::string_view name, Value x, Activation kind);
  Value relu(std::string_view name, Value x) { return activation(name, x, Activation::relu); }
  Value dropout(std::string_view name, Value x, double rate);
  /// Over the channels or features.
  Value softmax(std::string_view name, Value x);
  /// This and `multiply` take two values of one shape; see `expand`.
  Value add(std::string_view name, Value x, Value y);
  Value multiply(std::string_view name, Value x, Value y);
  Value scale(std::string_view name, Value x, float factor);
  /// For each sample, a row or a sequence times a sequence. A sequence is a matrix with a row for each token.
  Value matmul(std::string_view name, Value x, Value y);

  /// Scaled dot-product attention between sequences of one length. Keys and values may have fewer heads.
  Value attention(std::string_view name, Value query, Value key, Value value, AttentionOptions options);
  /// Each token has its query, key and value side by side.
  Value attention(std::string_view name, Value query_key_value, AttentionOptions options);

  Value max_pool(std::string_view name, Value x, PoolOptions options = {});
  /// The mean over all pixels, as an image of one pixel; or over all tokens, as a row.
  Value average_pool(std::string_view name, Value x);

  // Shapes.

  Value concat(std::string_view name, const std::vector<Value>& values, Axis axis = Axis::channels);
  /// Keeps the positions from `begin` up to, but not including, `end`.
  Value slice(std::string_view name, Value x, Axis axis, std::size_t begin, std::size_t end);
  /// With zeros.
  Value pad(std::string_view name, Value x, Axis axis, std::size_t before, std::size_t after);
  /// This and `flatten` keep the values in PyTorch's order, in which an image has its channels first.
  Value reshape(std::string_view name, Value x, Shape shape);
  Value flatten(std::string_view name, Value x) { return reshape(name, x, {x.shape.size()}); }
  /// Swaps a sequence's tokens and features.
  Value transpose(std::string_view name, Value x);
  Value upsample(std::string_view name, Value x, std::size_t factor, Interpolation mode = Interpolation::nearest);
  /// Repeats a row, one token or one pixel for each token or pixel of `shape`.
  Value expand(std::string_view name, Value x, Shape shape);

  /// The program's own layer that `Extensions::layers` has under the name `kind`.
  Value custom(std::string_view name, Value x, const std::string& kind);

 private:
  friend class LayerDraft;
  friend struct Graph;

  Builder(Graph& graph, const BuildOptions& options) : graph_(&graph), options_(&options) {}

  void split_input(std::span<const Shape> shapes, std::span<Value> values);

  Graph* graph_;
  const BuildOptions* options_;
  std::string prefix_;  ///< Empty, or with a dot at its end.
  std::size_t block_ = 0;
};

}  // namespace lockstep

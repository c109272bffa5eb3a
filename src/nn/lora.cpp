#include "nn/lora.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "nn/initializers.hpp"
#include "nn/network.hpp"

namespace lockstep {
namespace {

/// Wraps a linear layer, and adds to that one's results in place. Its last two parameters are A and B.
class LoraLayer final : public Layer {
 public:
  LoraLayer(std::unique_ptr<Layer> base, const LoraConfig& config, std::uint64_t dropout_key)
      : base_(std::move(base)),
        rank_(config.rank),
        scale_(config.scale()),
        dropout_(static_cast<float>(config.dropout)),
        dropout_key_(dropout_key) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const Matrix hidden = low_rank(tensors, tensors.saved);
    base_->forward(pass, of_base(tensors));
    pass.backend.run(op::Dense{dropped_input(pass, tensors), {a(tensors).weight}, Fused::nothing, hidden});
    pass.backend.run(op::Scale{scale_, hidden});
    pass.backend.run(op::Dense{hidden, {b(tensors).weight}, Fused::nothing, tensors.output.tokens(), Write::add});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    Backend& backend = pass.backend;
    const ConstMatrix hidden = low_rank(tensors, tensors.saved);
    const ConstMatrix output_gradient = tensors.output_gradient.tokens();
    const Matrix hidden_gradient = low_rank(tensors, tensors.scratch + (dropout_ > 0 ? tensors.input().size() : 0));
    base_->backward(pass, of_base(tensors));
    backend.run(op::DenseParameterGradients{hidden, output_gradient, {b(tensors).gradient}, pass.write});
    backend.run(op::DenseInputGradient{hidden, Fused::nothing, {b(tensors).weight}, output_gradient, hidden_gradient});
    backend.run(op::Scale{scale_, hidden_gradient});
    const ConstMatrix input = dropped_input(pass, tensors);
    backend.run(op::DenseParameterGradients{input, hidden_gradient, {a(tensors).gradient}, pass.write});

    const Tensor gradient = tensors.input_gradient();
    if (gradient.data == nullptr) return;
    const Tensor target = dropout_ > 0 ? like_input(tensors) : gradient;
    backend.run(op::DenseInputGradient{input,
                                       Fused::nothing,
                                       {a(tensors).weight},
                                       hidden_gradient,
                                       target.tokens(),
                                       dropout_ > 0 ? Write::replace : Write::add});
    if (dropout_ == 0) return;
    pass.drop(dropout_, dropout_key_, tensors.segments, target, target);
    backend.run(op::Add{gradient, target, Fused::nothing, gradient});
  }

 private:
  static const ParameterView& a(const Tensors& tensors) { return tensors.parameters.last(2).front(); }
  static const ParameterView& b(const Tensors& tensors) { return tensors.parameters.back(); }

  static Tensors of_base(Tensors tensors) {
    tensors.learns = false;
    tensors.parameters = tensors.parameters.first(tensors.parameters.size() - 2);
    return tensors;
  }

  static Tensor like_input(const Tensors& tensors) {
    return {tensors.scratch, tensors.output.rows, tensors.input().shape, tensors.input().storage};
  }

  Matrix low_rank(const Tensors& tensors, float* memory) const {
    return {memory, tensors.input().tokens().rows, rank_, tensors.input().storage};
  }

  // Backward draws the mask again, which is cheaper than keeping a copy of the input.
  ConstMatrix dropped_input(const Pass& pass, const Tensors& tensors) const {
    if (dropout_ == 0 || !pass.training()) return tensors.input().tokens();
    pass.drop(dropout_, dropout_key_, tensors.segments, tensors.input(), like_input(tensors));
    return like_input(tensors).tokens();
  }

  std::unique_ptr<Layer> base_;
  std::size_t rank_;
  float scale_;
  float dropout_;
  std::uint64_t dropout_key_;
};

std::string last_word_of(const std::string& layer) { return layer.substr(layer.rfind('.') + 1); }

std::vector<std::string> linear_layers(std::span<const Node> nodes) {
  std::vector<std::string> layers;
  for (const Node& node : nodes) {
    if (node.traits.is_linear) layers.push_back(node.module);
  }
  return layers;
}

std::vector<std::string> last_words_of(std::span<const std::string> layers) {
  std::set<std::string> words;
  for (const std::string& layer : layers) words.insert(last_word_of(layer));
  return {words.begin(), words.end()};
}

bool any_names(std::span<const std::string> targets, const std::string& layer) {
  return std::ranges::any_of(targets, [&](const std::string& target) { return names_layer(target, layer); });
}

void adapt(Graph& graph, Node& node, const LoraConfig& config, Role role) {
  const ParameterId weight = node.parameters.front();
  const std::string& layer = node.module;
  const Shape input = node.inputs.front().shape;
  const auto add = [&](std::string_view suffix, std::vector<std::size_t> shape, Initializer initialize) {
    const std::string name = fmt::format("{}{}{}", kAdapterPrefix, layer, suffix);
    return graph.add_parameter(node, {name, std::move(shape), {}, role}, std::move(initialize)).id;
  };
  const ParameterId a = add(kLoraASuffix, {config.rank, input.channels}, uniform_values(input.channels));
  const ParameterId b = add(kLoraBSuffix, {node.shape.channels, config.rank}, {});
  graph.adapters.push_back({weight, a, b, node.traits.has_transposed_weight, layer});
  node.layer = std::make_unique<LoraLayer>(std::move(node.layer), config, hash_text(layer));
  const std::size_t low_rank_floats = config.rank * input.pixels();
  node.traits.backward_reads_input = node.traits.skips_frozen_gradients = true;
  node.traits.can_apply_relu = node.traits.can_undo_relu = false;  // The adapter adds its part after the matmul.
  node.traits.saved_floats = low_rank_floats;
  node.traits.scratch_floats = low_rank_floats + (config.dropout > 0 ? input.size() : 0);
  node.traits.multiply_adds += config.rank * (input.size() + node.shape.size());
}

// The layer itself knows how to use the rows. A tied head shares the embedding's.
void add_token_rows(Graph& graph, Node& node, std::size_t tokens, Role role) {
  const ParameterId table = node.parameters.front();
  node.traits.skips_frozen_gradients = true;
  if (!graph.token_adapters.empty() && graph.token_adapters.front().table == table) {
    node.parameters.push_back(graph.token_adapters.front().rows);
    node.wiring.learns = is_learnt(role);
    return;
  }
  const std::string name = fmt::format("{}{}{}", kAdapterPrefix, graph.parameters[table].layer(), kTokenRowsSuffix);
  const ParameterId rows =
      graph.add_parameter(node, {name, {tokens, graph.parameters[table].shape.back()}, {}, role}, {}).id;
  graph.token_adapters.push_back({table, rows});
}

struct HeadTensor {
  Parameter parameter;
  Initializer initialize;
};

/// Takes the head's frozen tensors out of the base, since the adapter's stand in for them.
std::vector<HeadTensor> remove_tensors(Graph& graph, Node& head) {
  const std::vector<ParameterId> ids = std::exchange(head.parameters, {});
  std::vector<HeadTensor> tensors;
  for (const ParameterId id : ids) tensors.push_back({graph.parameters[id], graph.starts[id].initialize});
  const auto first = static_cast<std::ptrdiff_t>(ids.front());
  graph.parameters.erase(graph.parameters.begin() + first, graph.parameters.begin() + first + std::ssize(ids));
  graph.starts.erase(graph.starts.begin() + first, graph.starts.begin() + first + std::ssize(ids));
  for (Node& node : graph.nodes) {
    for (ParameterId& id : node.parameters) {
      if (id > ids.back()) graph.parameters[id -= ids.size()].id -= ids.size();
    }
  }
  return tensors;
}

void add_head_tensors(Graph& graph, Node& head, std::vector<HeadTensor> tensors, bool learns) {
  for (HeadTensor& tensor : tensors) {
    const Role role = tensor.parameter.shape.size() > 1 ? Role::matrix : Role::vector;
    graph.add_parameter(
        head,
        {std::string(kAdapterPrefix) + tensor.parameter.name, tensor.parameter.shape, {}, learns ? role : Role::frozen},
        std::move(tensor.initialize));
  }
  graph.head_tensors = tensors.size();
  head.traits.backward_reads_input = true;
}

}  // namespace

float LoraConfig::scale() const {
  return static_cast<float>(alpha / (is_rank_stabilized ? std::sqrt(rank) : static_cast<double>(rank)));
}

bool LoraConfig::is_valid() const {
  const bool tokens_ascend =
      std::ranges::adjacent_find(trainable_tokens, std::greater_equal()) == trainable_tokens.end() &&
      (trainable_tokens.empty() || trainable_tokens.front() >= 0);
  return tokens_ascend && trainable_tokens.size() <= kMaxTrainableTokens && rank >= 1 && rank <= kMaxLoraRank &&
         std::isfinite(scale()) && dropout >= 0 && static_cast<float>(dropout) < 1;
}

bool names_layer(std::string_view target, std::string_view layer) {
  return layer.ends_with(target) && (layer.size() == target.size() || layer[layer.size() - target.size() - 1] == '.');
}

void add_lora(Graph& graph, const LoraConfig& config, bool learns) {
  Node* const head = graph.head();
  if (head != nullptr) head->traits.is_linear = false;
  const std::vector<std::string> layers = linear_layers(graph.nodes);
  if (head == nullptr || layers.empty())
    refuse("--lora adapts linear layers, and the model has none before its head; to train part of it, see --freeze");
  for (const std::string& target : config.targets) {
    if (std::ranges::any_of(layers, [&](const std::string& layer) { return names_layer(target, layer); })) continue;
    refuse(
        "LoRA's target '{}' names none of the model's linear layers, which are {}, as in {}; the embedding and the "
        "head cannot be adapted",
        target, format_list(last_words_of(layers), 16), layers.front());
  }
  const Role role = learns ? Role::matrix : Role::frozen;
  std::vector<HeadTensor> head_tensors = config.trains_head ? remove_tensors(graph, *head) : std::vector<HeadTensor>();
  for (Node& node : graph.nodes) {
    if (node.traits.has_token_rows && !config.trainable_tokens.empty())
      add_token_rows(graph, node, config.trainable_tokens.size(), role);
    if (node.traits.is_linear && (config.targets.empty() || any_names(config.targets, node.module)))
      adapt(graph, node, config, role);
  }
  if (config.trains_head) add_head_tensors(graph, *head, std::move(head_tensors), learns);
}

std::vector<std::string> lora_targets_of(const Network& network) {
  std::vector<std::string> adapted;
  for (const Adapter& adapter : network.adapters()) adapted.push_back(adapter.module);
  const std::vector<std::string> words = last_words_of(adapted);
  const std::size_t named = std::ranges::count_if(linear_layers(network.nodes()),
                                                  [&](const std::string& layer) { return any_names(words, layer); });
  return named == adapted.size() ? words : adapted;
}

// A row of the change is a sum of the rows of A; or, for transposed weights, of the columns of B.
void merge_adapter(const Adapter& adapter, const LoraConfig& config, std::span<const float> a, std::span<const float> b,
                   std::span<float> weights) {
  const std::size_t rank = config.rank;
  const std::size_t columns = (adapter.is_transposed ? b : a).size() / rank;
  const std::size_t rows = weights.size() / columns;
  std::vector<float> addends(a.begin(), a.end());
  if (adapter.is_transposed) {
    addends.resize(b.size());
    for (std::size_t at = 0; at < b.size(); ++at) addends[at % rank * columns + at / rank] = b[at];
  }
  const float scale = config.scale();
  std::vector<float> change(columns);
  for (std::size_t row = 0; row < rows; ++row) {
    std::ranges::fill(change, 0.0F);
    for (std::size_t k = 0; k < rank; ++k) {
      const float factor = adapter.is_transposed ? a[k * rows + row] : b[row * rank + k];
#pragma omp simd
      for (std::size_t column = 0; column < columns; ++column) change[column] += factor * addends[k * columns + column];
    }
    for (std::size_t column = 0; column < columns; ++column) weights[row * columns + column] += scale * change[column];
  }
}

}  // namespace lockstep

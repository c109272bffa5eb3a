#include "nn/layer_draft.hpp"

#include <algorithm>

namespace lockstep {
namespace {

constexpr double kMaxFloats = 0x1p48;  // Beyond any memory, and far from overflow.

double count_floats(std::span<const std::size_t> shape) {
  double count = 1;
  for (const std::size_t extent : shape) count *= static_cast<double>(extent);
  return count;
}

}  // namespace

void require_own_value(const Graph& graph, const Value& value, std::string_view user) {
  const bool is_listed = value.index < (value.is_input ? graph.inputs.size() : graph.nodes.size());
  if (is_listed &&
      value.shape.size() == (value.is_input ? graph.inputs[value.index].shape : graph.nodes[value.index].shape).size())
    return;
  refuse("{} gets a value that no layer or input of this model gave", user);
}

LayerDraft::LayerDraft(const Builder& builder, std::string_view name, std::string_view kind, std::vector<Value> inputs)
    : graph_(*builder.graph_),
      options_(*builder.options_),
      path_(builder.prefix_ + std::string(name)),
      node_{.name = fmt::format("layer {} ({})", path_, kind), .inputs = std::move(inputs), .block = builder.block_} {
  for (const Value& input : node_.inputs) require_own_value(graph_, input, node_.name);
}

Parameter LayerDraft::described(std::string_view tensor, std::vector<std::size_t> shape, Role role) const {
  const double size = count_floats(shape);
  if (size > kMaxFloats) refuse("not enough memory for the model: {} has {:.3g} weights", name(), size);
  Parameter parameter{tensor.empty() ? path_ : fmt::format("{}.{}", path_, tensor),
                      std::move(shape),
                      {},
                      role,
                      !is_learnt(role),
                      role == Role::counter};
  // Batch norm's running statistics are frozen if none of their layer's weights, which are added first, learns.
  if (parameter.is_buffer ? !learns() : options_.is_frozen(parameter.name)) parameter.role = Role::frozen;
  return parameter;
}

Parameter& LayerDraft::parameter(std::string_view tensor, std::vector<std::size_t> shape, Role role,
                                 Initializer initialize) {
  return graph_.add_parameter(node_, described(tensor, std::move(shape), role), std::move(initialize));
}

ParameterId LayerDraft::weight_matrix(std::vector<std::size_t> shape, Initializer initialize,
                                      std::size_t row_multiple) {
  Parameter weight = described("weight", std::move(shape), Role::matrix);
  weight.padding_rows = round_up(weight.shape.front(), row_multiple) - weight.shape.front();
  for (const std::string& name : {std::string(kEveryTensor), weight.name}) {
    if (weight.is_frozen() && options_.stored_types.contains(name)) weight.storage = options_.stored_types.at(name);
  }
  return graph_.add_parameter(node_, std::move(weight), std::move(initialize)).id;
}

void LayerDraft::make_sparse(const Parameter& parameter, std::size_t width) {
  if (!parameter.is_frozen()) graph_.sparse_tensors.push_back({parameter.range, width});
}

void LayerDraft::borrow(ParameterId id) {
  node_.parameters.push_back(id);
  node_.wiring.learns = learns() || is_learnt(graph_.parameters[id].role);
}

Value LayerDraft::finish(std::unique_ptr<Layer> layer, Shape output, Traits traits) {
  if (count_floats(std::array{output.channels, std::max<std::size_t>(output.height, 1),
                              std::max<std::size_t>(output.width, 1)}) > kMaxFloats)
    refuse("not enough memory for the model: {} gives {}", name(), output.text());
  node_.layer = std::move(layer);
  node_.shape = output;
  node_.traits = traits;
  graph_.nodes.push_back(std::move(node_));
  return {output, graph_.nodes.size() - 1};
}

void LayerDraft::require_size(std::string_view what, std::size_t size, std::size_t minimum) const {
  require(size >= minimum && size <= kMaxValuesInRow, "has {} {}; it must be from {} to {}", what,
          static_cast<std::ptrdiff_t>(size), minimum, format_count(kMaxValuesInRow));
}

void LayerDraft::require_shape(Shape shape) const {
  require_size("a shape with the channels or features", shape.channels);
  require_size("a shape with the height", shape.height, shape.is_image() ? 1 : 0);
  require_size("a shape with the width", shape.width, 0);
  require(count_floats(axes_of(shape)) <= kMaxFloats, "has the shape {}, which no memory holds", shape.text());
}

void LayerDraft::require_rate(double dropout) const {
  require(dropout >= 0 && static_cast<float>(dropout) < 1, "has the dropout {}; it must be at least 0 and below 1",
          dropout);
}

void LayerDraft::require_image(Shape input) const {
  if (input.is_image()) return;
  require(!input.is_sequence(), "needs an image, and gets {}", input.text());
  refuse("{} needs an image, and gets a row of {}; {}", name(), format_count(input.size(), "feature"),
         graph_.inputs.front().shape.is_image() ? "put it before flatten and the dense layers"
                                                : "give their shape with --input-shape, as in 1x28x28");
}

void LayerDraft::require_window(Window window) const {
  require_size("the size", window.size);
  require_size("the stride", window.stride);
  require(window.padding < window.size, "has the padding {}, which must be below its size, {}", window.padding,
          window.size);
}

Shape LayerDraft::windowed(Shape input, Window window) const {
  require_image(input);
  require_window(window);
  const Shape output{input.channels, window.count_along(input.height), window.count_along(input.width)};
  if (output.height > 0 && output.width > 0) return output;
  refuse("{} gets an image of {}, which is smaller than its window; use larger images, or fewer pools and strides",
         name(), input.text());
}

}  // namespace lockstep

#include "nn/builder.hpp"

#include "core/error.hpp"
#include "nn/initializers.hpp"

namespace lockstep {
namespace {

constexpr double kMaxFloats = 0x1p48;  // Beyond any memory, and far from overflow.

double count_floats(std::span<const std::size_t> shape) {
  double count = 1;
  for (const std::size_t extent : shape) count *= static_cast<double>(extent);
  return count;
}

}  // namespace

Value Builder::input(const Input& input) {
  graph_->inputs.push_back(input);
  return {graph_->inputs.size() - 1, input.shape, /*is_input=*/true};
}

Builder Builder::block() const {
  Builder inner = *this;
  if (block_ == 0) inner.block_ = ++graph_->blocks;
  return inner;
}

Builder Builder::scope(std::string_view name) const {
  Builder inner = *this;
  inner.prefix_ += fmt::format("{}.", name);
  return inner;
}

Builder::Draft::Draft(const Builder& builder, std::string_view name, std::string_view kind)
    : graph_(*builder.graph_),
      options_(*builder.options_),
      prefix_(builder.scope(name).prefix_),
      node_{.name = fmt::format("layer {}{} ({})", builder.prefix_, name, kind), .block = builder.block_} {}

Parameter Builder::Draft::described(std::string_view tensor, std::vector<std::size_t> shape, Role role) const {
  const double size = count_floats(shape);
  if (size > kMaxFloats) refuse("not enough memory for the model: {} has {:.3g} weights", name(), size);
  Parameter parameter{prefix_ + std::string(tensor), std::move(shape), {}, role, !is_learnt(role),
                      role == Role::counter};
  // Batch norm's running statistics are frozen if none of their layer's weights, which are added first, learns.
  if (parameter.is_buffer ? !learns() : options_.is_frozen(parameter.name)) parameter.role = Role::frozen;
  return parameter;
}

Parameter& Builder::Draft::parameter(std::string_view tensor, std::vector<std::size_t> shape, Role role,
                                     Initializer initialize) {
  return graph_.add_parameter(node_, described(tensor, std::move(shape), role), std::move(initialize));
}

ParameterId Builder::Draft::weight_matrix(std::vector<std::size_t> shape, Initializer initialize,
                                          std::size_t row_multiple) {
  Parameter weight = described("weight", std::move(shape), Role::matrix);
  weight.padding_rows = round_up(weight.shape.front(), row_multiple) - weight.shape.front();
  for (const std::string& name : {std::string(kEveryTensor), weight.name}) {
    if (weight.is_frozen() && options_.stored_types.contains(name)) weight.storage = options_.stored_types.at(name);
  }
  return graph_.add_parameter(node_, std::move(weight), std::move(initialize)).id;
}

ParameterId Builder::Draft::token_table(std::size_t vocabulary, std::size_t width) {
  return weight_matrix({vocabulary, width}, normal_values(LinearShape().stddev), options_.logit_multiple);
}

void Builder::Draft::make_sparse(const Parameter& parameter, std::size_t width) {
  if (!parameter.is_frozen()) graph_.sparse_tensors.push_back({parameter.range, width});
}

void Builder::Draft::borrow(ParameterId id) {
  node_.parameters.push_back(id);
  node_.wiring.learns = learns() || is_learnt(graph_.parameters[id].role);
}

Value Builder::Draft::finish(std::unique_ptr<Layer> layer, std::vector<Value> inputs, Shape output, Traits traits) {
  if (count_floats(std::array{output.channels, output.pixels()}) > kMaxFloats)
    refuse("not enough memory for the model: {} gives {}", name(), output.text());
  node_.layer = std::move(layer);
  node_.inputs = std::move(inputs);
  node_.shape = output;
  node_.traits = traits;
  graph_.nodes.push_back(std::move(node_));
  return {graph_.nodes.size() - 1, output};
}

void Builder::Draft::require_image(Shape input) const {
  if (input.is_image()) return;
  refuse("{} needs an image, and gets a row of {}; {}", name(), format_count(input.size(), "feature"),
         graph_.inputs.front().shape.is_image() ? "put it before flatten and the dense layers"
                                                : "give their shape with --input-shape, as in 1x28x28");
}

Shape Builder::Draft::windowed(Shape input, Window window) const {
  require_image(input);
  const Shape output{input.channels, window.count_along(input.height), window.count_along(input.width)};
  if (output.height > 0 && output.width > 0) return output;
  refuse("{} gets an image of {}, which is smaller than its window; use larger images, or fewer pools and strides",
         name(), input.text());
}

}  // namespace lockstep

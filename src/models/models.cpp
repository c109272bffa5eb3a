#include "models/models.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

// Backward gives every layer a gradient, and files find tensors by their names.
void check_custom_model(const Graph& graph, const Value& output, const std::string& model) {
  require_own_value(graph, output, "the output of " + model);
  if (graph.parameters.empty()) refuse("the model {} has no layer with weights", model);
  std::vector<bool> is_read(graph.nodes.size());
  if (!output.is_input) is_read[output.index] = true;
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (!is_read[index])
      refuse("the output of {} does not depend on {}; use that layer's result, or remove it", model, node.name);
    for (const Value& input : node.inputs) {
      if (!input.is_input) is_read[input.index] = true;
    }
  }
  std::set<std::string_view> names;
  for (const Parameter& parameter : graph.parameters) {
    if (!names.insert(parameter.name).second)
      refuse("two layers of {} have the tensor {}; give each its own name or scope, since they cannot share weights",
             model, parameter.name);
    if (parameter.name.starts_with(kAdapterPrefix) || lies_under(parameter.name, "lockstep"))
      refuse("{} has the tensor {}, whose first name lockstep's files keep for their own use", model, parameter.name);
    if (std::ranges::any_of(split(parameter.name, '.'), &std::string_view::empty))
      refuse("{} has the tensor '{}'; give each scope, and each layer with weights, a name", model, parameter.name);
  }
  for (const std::string_view wrapper : {"module", "_orig_mod"}) {
    if (std::ranges::all_of(names, [&](std::string_view name) { return lies_under(name, wrapper); }))
      refuse(
          "all tensors of {} lie under {}, which is dropped from names on loading, as PyTorch's wrappers add it; "
          "rename it",
          model, wrapper);
  }
}

Value custom_model(Graph& graph, const ModelSpec& model, const BuildOptions& options) {
  if (options.extensions == nullptr || options.extensions->models.empty())
    refuse("the model is {}, which only a program that defines it in its extensions' models can run", model.text());
  if (!options.extensions->models.contains(model.custom)) {
    std::vector<std::string> names;
    for (const auto& entry : options.extensions->models) names.push_back("@" + entry.first);
    refuse("the model is {}, and this program defines only {}", model.text(), format_list(names));
  }
  if (options.monitor != nullptr) options.monitor->phase("defining the model " + model.text());
  const Value output = options.extensions->models.at(model.custom)(graph.builder(options));
  check_custom_model(graph, output, model.text());
  return output;
}

/// Records a model that is no language model, and returns its output.
Value record_model(Graph& graph, const ModelSpec& model, const ModelContext& context, const BuildOptions& options) {
  if (context.is_sparse && model.layers.empty())
    refuse("sparse data is only for a list of layers, such as 64,relu,auto, and the model is {}", model.text());
  if (context.is_sparse && model.layers.front().kind != LayerKind::dense) {
    refuse("the model starts with {}, but sparse data needs a dense layer first; start --model with a width",
           model.layers.front().text());
  }
  const Builder net = graph.builder(options);
  graph.sample =
      graph.add_input({kFeaturesInput, context.is_sparse ? InputType::sparse_rows : InputType::floats, context.input});
  if (!context.embedded.empty()) graph.sample = embed_columns(net, "embed", graph.sample, context.embedded);
  if (!model.custom.empty()) return custom_model(graph, model, options);
  if (model.transformer)
    return model.transformer->architecture().build_image_classifier(net, *model.transformer, context.outputs);
  if (model.resnet_depth > 0) return resnet(net, model.resnet_depth, context.outputs);
  return sequential(net, model.with_outputs(context.outputs).layers, context);
}

}  // namespace

ModelEnd find_end(const ModelSpec& model, const ModelContext& context, const BuildOptions& options) {
  Graph graph;
  const Value output = record_model(graph, model, context, options);
  const Node* const head = graph.head();
  return {output.shape, head == nullptr ? "" : graph.parameters[head->parameters.front()].layer()};
}

Network build_network(const ModelSpec& model, const ModelContext& context, const BuildOptions& options) {
  Graph graph;
  if (const std::optional<TransformerSpec>& spec = model.transformer; spec && model.is_language_model()) {
    const Value tokens = graph.add_input({kTokensInput, InputType::ids, options.is_packed ? Shape{1} : context.input});
    spec->architecture().build_language_model(graph.builder(options), tokens, *spec);
  } else {
    const Value output = record_model(graph, model, context, options);
    if (output.shape.channels != context.outputs) {
      refuse("the model gives {} for each sample, and not {}; end it in a dense layer, such as auto, or in avgpool",
             output.shape.text(), context.outputs);
    }
    label_loss(graph.builder(options), output);
  }
  for (Node& node : graph.nodes) {
    if (node.traits.is_linear) node.module = name_in_modules(graph.parameters[node.parameters.front()].layer());
  }
  if (options.lora) add_lora(graph, *options.lora, !options.is_frozen(kAdapterPrefix));
  return Network(std::move(graph));
}

}  // namespace lockstep

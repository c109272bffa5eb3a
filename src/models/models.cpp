#include "models/models.hpp"

#include "core/error.hpp"

namespace lockstep {

Network build_network(const ModelSpec& model, const ModelContext& context, const BuildOptions& options) {
  if (context.is_sparse && (model.layers.empty() || model.layers.front().kind != LayerKind::dense)) {
    refuse("the model starts with {}, but sparse data needs a dense layer first; start --model with a width",
           model.layers.empty() ? model.text() : model.layers.front().text());
  }
  Graph graph;
  Builder net(graph, options);
  if (const std::optional<TransformerSpec>& spec = model.transformer) {
    spec->architecture().build(
        net, net.input({kTokensInput, InputType::ids, options.is_packed ? Shape{1} : context.input}), *spec);
    if (options.lora) add_lora(graph, *options.lora, !options.is_frozen(kAdapterPrefix));
    return Network(std::move(graph));
  }
  const Value features =
      net.input({kFeaturesInput, context.is_sparse ? InputType::sparse_rows : InputType::floats, context.input});
  const Value output = model.resnet_depth > 0
                           ? resnet(net, features, model.resnet_depth, context.outputs)
                           : sequential(net, features, model.with_outputs(context.outputs).layers, context);
  if (output.shape.size() != context.outputs) {
    refuse("the model gives {} for each sample; end it in a dense layer, such as auto, or in avgpool",
           output.shape.text());
  }
  net.loss(output);
  return Network(std::move(graph));
}

}  // namespace lockstep

#include "core/error.hpp"
#include "models/models.hpp"

namespace lockstep {
namespace {

Value custom_layer(Builder net, const std::string& name, Value x, const LayerSpec& layer, const ModelContext& context) {
  if (context.extensions == nullptr || !context.extensions->layers.contains(layer.name))
    refuse("the model has the layer {}, which only a program that defines it on the library can run", layer.text());
  return net.custom(name, x, *context.extensions->layers.at(layer.name), layer.text(), *context.monitor);
}

// `outer_key` is 0 at the top, where a dropout's key is its index.
Value chain(Builder net, Value x, std::span<const LayerSpec> layers, std::uint64_t outer_key,
            const ModelContext& context) {
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const LayerSpec& layer = layers[index];
    const std::string name = std::to_string(index);
    switch (layer.kind) {
      case LayerKind::dense:
        x = net.dense(name, x, layer.width);
        break;
      case LayerKind::conv:
        x = net.conv(name, x, {layer.width, layer.size, layer.stride});
        break;
      case LayerKind::maxpool:
        x = net.max_pool(name, x, {layer.size, layer.stride});
        break;
      case LayerKind::avgpool:
        x = net.average_pool(name, x);
        break;
      case LayerKind::layernorm:
        x = net.layer_norm(name, x);
        break;
      case LayerKind::batchnorm:
        x = net.batch_norm(name, x);
        break;
      case LayerKind::activation:
        x = net.activation(name, x, layer.activation);
        break;
      case LayerKind::dropout:
        x = net.dropout(name, x, layer.rate, outer_key + index);
        break;
      case LayerKind::flatten:
        x = net.flatten(name, x);
        break;
      case LayerKind::residual: {
        Builder block = net.block();
        x = block.add(name, x, chain(block.scope(name), x, layer.body, mix_bits(outer_key + index + 1), context));
        break;
      }
      case LayerKind::interact:
        x = net.interact(name, x, context.embedded);
        break;
      case LayerKind::custom:
        x = custom_layer(net, name, x, layer, context);
        break;
    }
  }
  return x;
}

}  // namespace

Value sequential(Builder net, Value x, std::span<const LayerSpec> layers, const ModelContext& context) {
  if (!context.embedded.empty()) x = net.embed_columns("embed", x, context.embedded);
  return chain(std::move(net), x, layers, 0, context);
}

}  // namespace lockstep

#include "models/models.hpp"

namespace lockstep {
namespace {

// `outer_key` is 0 at the top, where a dropout's key is its index.
Value chain(Builder net, Value x, std::span<const LayerSpec> layers, std::uint64_t outer_key,
            const ModelContext& context) {
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const LayerSpec& layer = layers[index];
    const std::string name = std::to_string(index);
    switch (layer.kind) {
      case LayerKind::dense:
        x = net.linear(name, net.flatten(name, x), layer.width);
        break;
      case LayerKind::conv:
        x = net.conv(name, x, layer.width, {layer.size, layer.stride, /*padding=*/layer.size / 2});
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
        x = keyed_dropout(net, name, x, layer.rate, outer_key + index);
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
        x = interact(net, name, x, context.embedded);
        break;
      case LayerKind::custom:
        x = net.custom(name, x, layer.name);
        break;
    }
  }
  return x;
}

}  // namespace

Value sequential(const Builder& net, std::span<const LayerSpec> layers, const ModelContext& context) {
  return chain(net, net.input(), layers, 0, context);
}

}  // namespace lockstep

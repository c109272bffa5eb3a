#include <fmt/format.h>

#include <array>

#include "models/models.hpp"

namespace lockstep {
namespace {

// The pair that torchvision calls convN and bnN.
Value conv_and_norm(Builder net, int number, Value x, std::size_t channels, std::size_t size, std::size_t stride = 1) {
  x = net.conv(fmt::format("conv{}", number), x, {channels, size, stride, /*feeds_norm=*/true});
  return net.batch_norm(fmt::format("bn{}", number), x);
}

Value with_shortcut(Builder net, Value x, Value branch, std::size_t stride) {
  if (stride != 1 || x.shape != branch.shape) {
    x = net.conv("downsample.0", x, {branch.shape.channels, 1, stride, /*feeds_norm=*/true});
    x = net.batch_norm("downsample.1", x);
  }
  return net.relu("relu", net.add("add", x, branch));
}

Value basic_block(Builder net, Value x, std::size_t channels, std::size_t stride) {
  const Value hidden = net.relu("relu", conv_and_norm(net, 1, x, channels, 3, stride));
  return with_shortcut(net, x, conv_and_norm(net, 2, hidden, channels, 3), stride);
}

Value bottleneck(Builder net, Value x, std::size_t channels, std::size_t stride) {
  Value hidden = net.relu("relu", conv_and_norm(net, 1, x, channels, 1));
  hidden = net.relu("relu", conv_and_norm(net, 2, hidden, channels, 3, stride));
  return with_shortcut(net, x, conv_and_norm(net, 3, hidden, 4 * channels, 1), stride);
}

}  // namespace

Value resnet(Builder net, Value x, std::size_t depth, std::size_t outputs) {
  const auto blocks = depth == 18 ? std::array{2, 2, 2, 2} : std::array{3, 4, 6, 3};
  const auto block = depth == 50 ? bottleneck : basic_block;
  x = net.relu("relu", conv_and_norm(net, 1, x, 64, 7, 2));
  x = net.max_pool("maxpool", x, {.size = 3, .stride = 2, .padding = 1});
  for (std::size_t stage = 0; stage < blocks.size(); ++stage) {
    for (int index = 0; index < blocks[stage]; ++index) {
      const std::size_t stride = stage > 0 && index == 0 ? 2 : 1;
      x = block(net.block().scope(fmt::format("layer{}.{}", stage + 1, index)), x, std::size_t{64} << stage, stride);
    }
  }
  return net.dense("fc", net.average_pool("avgpool", x), outputs);
}

}  // namespace lockstep

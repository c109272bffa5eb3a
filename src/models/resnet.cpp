#include <fmt/format.h>

#include <array>
#include <cmath>

#include "models/models.hpp"

namespace lockstep {
namespace {

// A norm follows, so it has no bias. Its starting weights suit the ReLU after that.
Value resnet_conv(Builder net, std::string_view name, Value x, std::size_t channels, std::size_t size,
                  std::size_t stride) {
  const double stddev = std::sqrt(2 / static_cast<double>(channels * size * size));
  return net.conv(name, x, channels, {size, stride, /*padding=*/size / 2, /*bias=*/false, stddev});
}

// The pair that torchvision calls convN and bnN.
Value conv_and_norm(Builder net, int number, Value x, std::size_t channels, std::size_t size, std::size_t stride = 1) {
  x = resnet_conv(net, fmt::format("conv{}", number), x, channels, size, stride);
  return net.batch_norm(fmt::format("bn{}", number), x);
}

Value with_shortcut(Builder net, Value x, Value branch, std::size_t stride) {
  if (stride != 1 || x.shape != branch.shape) {
    x = resnet_conv(net, "downsample.0", x, branch.shape.channels, 1, stride);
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

Value resnet(Builder net, std::size_t depth, std::size_t outputs) {
  const auto blocks = depth == 18 ? std::array{2, 2, 2, 2} : std::array{3, 4, 6, 3};
  const auto block = depth == 50 ? bottleneck : basic_block;
  Value x = net.relu("relu", conv_and_norm(net, 1, net.input(), 64, 7, 2));
  x = net.max_pool("maxpool", x, {.size = 3, .stride = 2, .padding = 1});
  for (std::size_t stage = 0; stage < blocks.size(); ++stage) {
    for (int index = 0; index < blocks[stage]; ++index) {
      const std::size_t stride = stage > 0 && index == 0 ? 2 : 1;
      x = block(net.block().scope(fmt::format("layer{}.{}", stage + 1, index)), x, std::size_t{64} << stage, stride);
    }
  }
  return net.linear("fc", net.flatten("flatten", net.average_pool("avgpool", x)), outputs);
}

}  // namespace lockstep

// A U-Net that gives each pixel one of three classes. pytorch/unet.py is its twin.
//   lockstep run -n 2 -- ./unet images.npy masks.npy runs/unet [STARTING-WEIGHTS]

#include <cstdio>
#include <lockstep/builder.hpp>
#include <lockstep/train.hpp>

namespace {

using lockstep::Builder;
using lockstep::Value;

constexpr std::size_t kClasses = 3;

Value double_conv(Builder net, Value x, std::size_t channels) {
  x = net.conv("conv1", x, channels, {.size = 3, .padding = 1, .bias = false});
  x = net.relu("relu1", net.group_norm("norm1", x, 4));
  x = net.conv("conv2", x, channels, {.size = 3, .padding = 1, .bias = false});
  return net.relu("relu2", net.group_norm("norm2", x, 4));
}

Value up(Builder net, Value x, Value skip) {
  x = net.conv_transpose("up", x, skip.shape.channels, {.size = 2, .stride = 2});
  return double_conv(net.scope("conv"), net.concat("cat", {skip, x}), skip.shape.channels);
}

Value unet(Builder net) {
  const Value full = double_conv(net.block().scope("down1"), net.input(), 16);
  const Value half = double_conv(net.block().scope("down2"), net.max_pool("pool1", full), 32);
  Value x = double_conv(net.block().scope("down3"), net.max_pool("pool2", half), 64);
  x = up(net.block().scope("up1"), x, half);
  x = up(net.block().scope("up2"), x, full);
  return net.conv("head", x, kClasses, {.size = 1});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) {
    std::fputs("usage: unet IMAGES.npy MASKS.npy OUT [STARTING-WEIGHTS]\n", stderr);
    return 2;
  }
  lockstep::TrainOptions options;
  options.problem.extensions.models["unet"] = unet;
  options.problem.model = "@unet";
  options.problem.data = argv[1];
  options.problem.labels = argv[2];
  options.out = argv[3];
  if (argc == 5) options.init = argv[4];
  options.optimizer.kind = lockstep::OptimizerKind::sgd;
  options.optimizer.learning_rate = 0.05;
  options.optimizer.momentum = 0.9;
  options.batch_size = 8;
  options.epochs = 3;
  options.shuffle = false;  // So that the twin sees the same batches.
  return lockstep::run_job({.json = true}, [&](lockstep::Job& job) { return lockstep::train(job, options); });
}

#pragma once

// The architectures. Each has a file, which reads like its PyTorch twin.

#include "models/model_spec.hpp"
#include "nn/builder.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// What a model is built for.
struct ModelContext {
  Shape input;
  std::size_t outputs = 1;
  bool is_sparse = false;  ///< The input is. The first layer must then be dense.

  // For a program's own layers. Both must outlive the network.
  const Extensions* extensions = nullptr;
  Monitor* monitor = nullptr;

  std::vector<EmbeddedColumn> embedded;  ///< A table's, which the input leaves out.
};

/// The model, and behind it its loss.
Network build_network(const ModelSpec& model, const ModelContext& context, const BuildOptions& options = {});

/// A torch.nn.Sequential, behind any embedded columns.
Value sequential(Builder net, Value x, std::span<const LayerSpec> layers, const ModelContext& context);

/// torchvision's, of 18, 34 or 50 layers.
Value resnet(Builder net, Value x, std::size_t depth, std::size_t outputs);

}  // namespace lockstep

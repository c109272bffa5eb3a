#pragma once

// The architectures. Each has a file, which reads like its PyTorch twin.

#include "models/model_spec.hpp"
#include "nn/build_options.hpp"
#include "nn/built_in_layers.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// What a model is built for.
struct ModelContext {
  Shape input;
  std::size_t outputs = 1;
  bool is_sparse = false;  ///< The input is. The first layer must then be dense.

  std::vector<EmbeddedColumn> embedded;  ///< A table's, which the input leaves out.
};

/// The model, and behind it its loss.
Network build_network(const ModelSpec& model, const ModelContext& context, const BuildOptions& options = {});

/// What only building a model shows. Not for a language model.
struct ModelEnd {
  Shape output;
  std::string head;  ///< The name of the last layer with a weight matrix or filters, if there is one.
};
ModelEnd find_end(const ModelSpec& model, const ModelContext& context, const BuildOptions& options);

/// A torch.nn.Sequential.
Value sequential(const Builder& net, std::span<const LayerSpec> layers, const ModelContext& context);

/// torchvision's, of 18, 34 or 50 layers.
Value resnet(Builder net, std::size_t depth, std::size_t outputs);

}  // namespace lockstep

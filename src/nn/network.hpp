#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/parameter.hpp"
#include "nn/custom_parts.hpp"
#include "nn/layers.hpp"
#include "nn/model_spec.hpp"

namespace lockstep {

/// A layer in its place in a network.
struct Stage {
  std::unique_ptr<Layer> layer;
  std::string name;  ///< For messages: "layer 2 (dense, 128 wide)". It counts as torch.nn.Sequential does.
  std::size_t width = 0;
  Range parameters;  ///< In the flat buffers; empty if it has none.
};

/// A model's layers, and how their parameters lie in one flat buffer. It holds no weights.
class Network {
 public:
  /// For `sparse` input, the first layer must be dense.
  Network(const ModelSpec& model, std::size_t features, bool sparse = false, CustomParts custom = {});

  std::size_t features() const { return features_; }
  const CustomParts& custom() const { return custom_; }
  bool is_sparse() const { return sparse_; }
  std::size_t outputs() const { return stages_.back().width; }
  std::span<const Stage> stages() const { return stages_; }
  std::span<const Parameter> parameters() const { return parameters_; }

  /// The floats in a flat buffer, padding included.
  std::size_t flat_size() const { return flat_size_; }
  std::size_t parameter_count() const;

  /// PyTorch's starting distributions, on the host.
  void initialize(std::uint64_t seed, std::span<float> weights) const;

 private:
  std::unique_ptr<Layer> make_layer(const ModelSpec& model, std::size_t index, std::size_t inputs);
  Range place_tensor(std::size_t index, std::string_view name, const std::vector<std::size_t>& shape);
  WeightAndBias place(std::size_t index, const std::vector<std::size_t>& weight_shape);

  std::size_t features_;
  bool sparse_;
  CustomParts custom_;
  std::vector<Stage> stages_;
  std::vector<Parameter> parameters_;
  std::size_t flat_size_ = 0;
};

}  // namespace lockstep

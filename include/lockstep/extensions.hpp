#pragma once

// What a program can put into the trainer. docs/library.md has the rules.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "lockstep/shape.hpp"

namespace lockstep {

class Builder;
struct Value;

/// Records a model's layers, and returns its output. See lockstep/builder.hpp. It may be called several times, and must
/// record the same each time and on every rank.
using CustomModel = std::function<Value(Builder net)>;

/// A layer with maths of its own. It is given one sample at a time, so that the result cannot depend on how ranks share
/// a batch, and keeps nothing between calls. An image comes pixel by pixel, with the channels last.
class CustomLayer {
 public:
  virtual ~CustomLayer() = default;

  virtual Shape output_shape(Shape input) const { return input; }

  /// `width` is the number of values in the input.
  virtual std::size_t parameter_count(std::size_t /*width*/) const { return 0; }

  /// Writes the parameters' starting values, which are zeros until then. All ranks must write the same.
  virtual void initialize(std::span<float> /*parameters*/) const {}

  virtual void forward(std::span<const float> parameters, std::span<const float> input,
                       std::span<float> output) const = 0;

  /// Writes `input_gradient`, and adds this sample's part to `parameter_gradient`.
  virtual void backward(std::span<const float> parameters, std::span<const float> input,
                        std::span<const float> output_gradient, std::span<float> input_gradient,
                        std::span<float> parameter_gradient) const = 0;
};

/// Compares a layer's `backward` with finite differences of its `forward`, and throws an `Error` that names the first
/// gradient that differs. The input is random, unless `values` gives one.
void check_gradients(const CustomLayer& layer, Shape input, std::span<const float> values = {});

/// Returns one sample's loss, and writes its gradient by the outputs. The targets are those of the built-in loss
/// that it replaces: a class's index under ce, and otherwise a value for each output. If the output is an image or a
/// sequence, ce has a class for each pixel or token, and all three are in PyTorch's order.
using CustomLoss =
    std::function<float(std::span<const float> outputs, std::span<const float> targets, std::span<float> gradient)>;

/// Samples that are the same on all ranks. Any row may be asked for, any number of times.
class CustomData {
 public:
  virtual ~CustomData() = default;

  virtual std::uint64_t rows() const = 0;
  virtual std::size_t features() const = 0;
  virtual std::size_t label_columns() const { return 1; }

  virtual void read_features(std::uint64_t row, std::span<float> features) const = 0;
  virtual void read_labels(std::uint64_t row, std::span<double> labels) const = 0;
};

/// A step that has finished, over all ranks.
struct StepInfo {
  std::uint64_t step = 0;  ///< From 1, like `epoch`.
  std::uint64_t epoch = 0;
  std::uint64_t samples = 0;
  double loss = 0;
  double gradient_norm = 0;  ///< Before clipping.
  double learning_rate = 0;
};

struct Extensions {
  /// By the names that options give after an @, as in the model "16,@prelu,1" and the data "@sensors".
  std::map<std::string, std::shared_ptr<const CustomLayer>> layers;
  std::map<std::string, std::shared_ptr<const CustomData>> data;

  CustomLoss loss;

  /// By the name that `model` gives after an @, as in "@unet".
  std::map<std::string, CustomModel> models = {};
};

}  // namespace lockstep

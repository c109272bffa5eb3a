#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/activation.hpp"
#include "lockstep/choices.hpp"
#include "models/transformer_spec.hpp"

namespace lockstep {

enum class LayerKind {
  dropout,
  layernorm,
  conv,
  maxpool,
  avgpool,
  batchnorm,
  flatten,
  residual,
  interact,
  activation,
  dense,
  custom
};

struct LayerSpec {
  LayerKind kind = LayerKind::dense;
  std::size_t width = 0;  ///< A dense layer's, or 0 for `auto`; or a convolution's channels.
  std::size_t size = 0;   ///< Of a window, like `stride`.
  std::size_t stride = 1;
  double rate = 0;  ///< Of dropout.
  Activation activation = Activation::relu;
  std::string name;             ///< Of a program's own layer, without its @.
  std::vector<LayerSpec> body;  ///< Of a residual.

  /// As in `--model`.
  std::string text() const;
};

/// What `--model` names: a Sequential's layers, an architecture, or a program's own model.
struct ModelSpec {
  std::vector<LayerSpec> layers;
  std::size_t resnet_depth = 0;                ///< In place of the layers.
  std::optional<TransformerSpec> transformer;  ///< In place of the layers.
  std::string custom;  ///< In place of the layers: the name of a program's own model, without its @.

  std::string text() const;

  bool is_language_model() const { return transformer && transformer->architecture().is_language_model(); }
  bool is_vision_transformer() const { return transformer && !is_language_model(); }

  /// Empty if the data or a program's code decides. A language model has one for each token of its vocabulary.
  std::optional<std::size_t> outputs() const;

  /// With a width for `auto`; or, to undo that, with `auto` for the head's.
  ModelSpec with_outputs(std::size_t outputs) const;
  ModelSpec with_new_head() const;

  /// The name of the last layer with a matrix, which gives the outputs. For a program's own model, see `find_end`.
  std::string head() const;

  /// Whether it would treat an image otherwise than a flat row.
  bool takes_images() const;

  /// Whether its last convolution is followed by nothing that makes a row of its output.
  bool gives_images() const;

  /// Whether its weights fit images of any size.
  bool takes_any_size() const;
};

/// Whether `text`, as in `--model`, names a program's own model.
bool names_custom_model(std::string_view text);

ModelSpec parse_model(std::string_view text);

/// The model for a user who gave none.
ModelSpec default_model(bool is_sparse);

}  // namespace lockstep

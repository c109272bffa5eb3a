#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/options.hpp"

namespace lockstep {

enum class LayerKind { relu, gelu, tanh, sigmoid, dropout, layernorm, dense, custom };

struct LayerSpec {
  LayerKind kind = LayerKind::dense;
  std::size_t width = 0;  ///< Of a dense layer.
  double rate = 0;        ///< Of dropout.
  std::string name;       ///< Of a program's own layer, without its @.

  /// As in `--model`.
  std::string text() const;
};

/// The layers that `--model` names. At least one is dense.
struct ModelSpec {
  std::vector<LayerSpec> layers;

  std::size_t outputs() const;
  std::string text() const;
};

ModelSpec parse_model(std::string_view text);

/// The model for a user who gave none.
ModelSpec default_model(std::size_t outputs);

/// Refuses a model that does the work of its loss twice.
void check_fits_loss(const ModelSpec& model, Loss loss);

}  // namespace lockstep

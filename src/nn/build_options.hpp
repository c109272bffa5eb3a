#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/parameter.hpp"
#include "lockstep/choices.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/monitor.hpp"
#include "nn/lora.hpp"

namespace lockstep {

class Activity;

struct LossOptions {
  Loss kind = Loss::ce;
  float smoothing = 0;  ///< In training.
  bool has_class_weights = false;
};

/// What a run chooses for whatever model it builds.
struct BuildOptions {
  std::size_t norm_group = 32;
  std::function<bool(std::string_view tensor)> is_frozen = [](std::string_view) { return false; };
  StoredTypes stored_types;  ///< Frozen matrices of dense layers and embeddings keep these.
  LossOptions loss;
  std::optional<LoraConfig> lora;
  bool is_packed = false;          ///< As in `Network`, for a language model.
  bool generates = false;          ///< A packed one then gives logits, and not losses.
  std::size_t logit_multiple = 1;  ///< As in `Preferences`.

  // For a program's own models, layers and loss. They must outlive the network.
  const Extensions* extensions = nullptr;
  Monitor* monitor = nullptr;    ///< Hears when a program's model is being defined.
  Activity* activity = nullptr;  ///< Needed only to run a program's layers or loss.

  /// Null if the loss is the built-in one.
  const CustomLoss* custom_loss() const {
    return extensions != nullptr && extensions->loss ? &extensions->loss : nullptr;
  }

  std::vector<std::int32_t> trainable_tokens() const {
    return lora ? lora->trainable_tokens : std::vector<std::int32_t>();
  }
};

}  // namespace lockstep

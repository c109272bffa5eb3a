#pragma once

#include <optional>
#include <string>

#include "checkpoint/model_file.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// What --init or --weights names, on the rank that reads it: a model, or an adapter and its base.
struct WeightsFiles {
  /// `base` replaces the path that an adapter has for its base, unless it is empty. Unless it `needs_weights`, a
  /// config.json will do.
  WeightsFiles(Job& job, const std::string& path, const std::string& base, bool needs_weights);

  std::optional<ModelFile> adapter;
  std::optional<ModelFile> model;  ///< Always there.
  std::string model_path;          ///< Absolute, and the folder where that gives the same weights.
  bool model_is_checkpoint = false;
  std::string tokenizer_place;  ///< The path of whichever of the two has the tokenizer beside it.
  std::optional<ModelDescription> description;
};

/// Refuses, with advice, unless the base that `owner` records is at `path`.
void require_base_at(const std::string& path, const std::string& owner);

// Models are written here as in `--model`.

/// The `model`, with a vocabulary that holds the adapter's trainable tokens.
std::string with_rows_for_tokens(const std::string& model, const LoraConfig& lora);

/// Refuses a `base` with other settings than those of the `adapted` model.
void require_same_settings(const std::string& adapted, const LoraConfig& lora, const std::string& base,
                           const std::string& base_path);

}  // namespace lockstep

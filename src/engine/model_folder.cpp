#include "engine/model_folder.hpp"

#include "checkpoint/image_classifier_files.hpp"
#include "checkpoint/peft_files.hpp"
#include "checkpoint/run_files.hpp"
#include "checkpoint/timm_files.hpp"
#include "checkpoint/vocabulary_file.hpp"

namespace lockstep {
namespace {

TextFiles files_of_whole_model(const Model& model, const ModelDescription& description, const ModelOutline& outline,
                               Storage storage) {
  if (const std::optional<TextSetup>& text = outline.text)
    return transformers_files(description, text->tokenizer_files, text->source.tokenizer.get(), storage);
  if (model.spec().is_vision_transformer()) return image_classifier_files(description, storage);
  if (model.spec().resnet_depth > 0) return {{kHubConfigName, timm_config_text(description)}};
  if (description.encoding.embedded_columns() == 0) return {};
  return {{kVocabularyName, vocabulary_text(description.encoding, model.engine().job())}};
}

}  // namespace

TextFiles files_beside_weights(const Model& model, const ModelDescription& description, const ModelOutline& outline,
                               Storage storage) {
  TextFiles files = files_of_whole_model(model, description, outline, storage);
  if (!description.adapter) return files;
  files.erase(kHubConfigName);  // With one, transformers would look for the base's weights in this folder.
  files[kAdapterConfigName] = peft_config_text(*description.adapter, model.network());
  return files;
}

}  // namespace lockstep

// A tokenizer.json, a config.json, or a file of text, JSON lines or tokens.

#include "checkpoint/image_classifier_files.hpp"
#include "checkpoint/transformers_config.hpp"
#include "checkpoint/transformers_files.hpp"
#include "data/text/documents.hpp"
#include "data/text/text_dataset.hpp"
#include "fuzz/fuzz_reader.hpp"

namespace lockstep {
namespace {

TextSource source_with(std::string_view tokenizer_json) {
  const auto tokenizer = std::make_shared<Tokenizer>(parse_tokenizer(tokenizer_json, "tokenizer.json"));
  return {{.context = 3}, tokenizer->spellings.size(), tokenizer, /*conversation_context=*/100};
}

void read_windows(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  const std::unique_ptr<Dataset> data = open_text(source, memory, monitor);
  if (data->schema().holds_conversations) return;
  std::array<TokenId, 3> window{};
  for (RowId row = 0; row < data->rows(); ++row) data->gather_ids({kNextTokensInput, 2}, {&row, 1}, window);
}

}  // namespace
}  // namespace lockstep

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  static const TextSource bytes = source_with(byte_tokenizer_json());
  const std::string_view text = text_of(data, size);
  FuzzedFile file(text);
  for (const DataFormat format : {DataFormat::text, DataFormat::jsonl, DataFormat::csv}) {
    file.try_to([&](const std::string& path, MemoryBudget& memory) {
      read_windows({.data = path, .read{.format = format}, .text = &bytes}, memory, file);
    });
  }
  file.try_to([&](const std::string& path, MemoryBudget& memory) {
    open_token_file(path, false, memory, file).check(1 << 16, file);
  });
  file.try_to([&](const std::string&, MemoryBudget&) {
    try {
      const SortedJson config = parse_json(text, "config.json");
      const TransformerSpec spec = spec_in_config(config, "config.json");
      if (spec.architecture().is_language_model()) {
        transformers_files(describe_language_model(config, spec), {}, nullptr);
      } else {
        describe_image_classifier(config, spec, config, "config.json");  // It serves as the preprocessor too.
      }
    } catch (const SortedJson::exception& error) {
      throw Error(FailureKind::input, error.what());
    }
  });
  return file.try_to([&](const std::string& path, MemoryBudget& memory) {
    const TextSource own = source_with(text);
    read_windows({.data = path, .text = &own}, memory, file);
  });
}

// A chat template, or rows of conversations.

#include "data/text/text_dataset.hpp"
#include "data/text/text_source.hpp"
#include "fuzz/fuzz_reader.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kRows =
    R"({"tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],)"
    R"("messages": [{"role": "system", "content": "é"}, {"role": "user", "content": "<s> 1"},)"
    R"({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]},)"
    R"({"role": "tool", "content": "2"}, {"role": "assistant", "content": "It is 2."}]})";
constexpr std::string_view kTemplate = "{% for m in messages %}<s>{{ m.role ~ m.content ~ m|tojson }}{% endfor %}";

int read_conversations(std::string_view chat_template, std::string_view rows) {
  static const auto tokenizer = [] {
    const std::string bytes = byte_tokenizer_json();
    const std::string json = with_special_tokens(bytes, parse_tokenizer(bytes, ""), std::array{std::string("<s>")});
    return std::make_shared<const Tokenizer>(parse_tokenizer(json, ""));
  }();
  TextSource text;
  text.encoding.context = 3;
  text.vocabulary = tokenizer->spellings.size();
  text.tokenizer = tokenizer;
  text.conversation_context = 200;
  text.chat_template.text = chat_template;
  FuzzedFile file(rows);
  return file.try_to([&](const std::string& path, MemoryBudget& memory) {
    open_text({.data = path, .read{.format = DataFormat::jsonl}, .text = &text}, memory, file);
  });
}

}  // namespace
}  // namespace lockstep

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  read_conversations(text_of(data, size), kRows);
  return read_conversations(kTemplate, text_of(data, size));
}

#include "engine/chat_setup.hpp"

#include <fmt/ranges.h>

#include <ctime>
#include <set>

#include "cluster/gather.hpp"
#include "data/chat/chat_format.hpp"

namespace lockstep {
namespace {

std::int64_t local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return now + parts.tm_gmtoff;
}

// A folder that lockstep saves names the start and end tokens, so they have those names already now.
void name_tokens(TextSource& source, const TextFiles& files) {
  std::map<std::string, std::string>& named = source.chat_template.named_tokens;
  for (const char* const key :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (std::string token = token_named(files, key); !token.empty()) named[key] = std::move(token);
  }
  const std::vector<std::string>& spellings = source.tokenizer->spellings;
  const auto name = [&](const char* key, std::size_t id) {
    if (id < spellings.size() && source.tokenizer->added_id(spellings[id])) named.emplace(key, spellings[id]);
  };
  if (!source.encoding.end_of_text.empty()) name("eos_token", source.encoding.end_of_text.front());
  if (source.encoding.start_of_text) name("bos_token", *source.encoding.start_of_text);
}

// Some templates mean their markers as plain text, so lockstep adds none by itself.
void warn_of_plain_markers(const Job& job, const TextSource& source) {
  const std::string& text = source.chat_template.text;
  std::set<std::string> markers{ChatFormat(source).end_of_turn()};
  const Pattern marker(R"(<[|\x{FF5C}][\w\x{2581}]{1,40}[|\x{FF5C}]>|<(start|end)_of_\w{1,20}>|\[/?INST\])");
  for (std::optional<Range> found = Range(); (found = marker.find(text, found->end));)
    markers.insert(text.substr(found->begin, found->size()));
  std::erase_if(markers, [&](const std::string& one) { return one.empty() || source.tokenizer->added_id(one); });
  if (markers.empty()) return;
  job.note(fmt::format(
      "warning: the tokenizer lacks the template's markers, so they are spelt out, and other programs will not stop "
      "at them. To make each one token, train with --special-tokens '{}'",
      fmt::join(markers, ",")));
}

}  // namespace

std::vector<TokenId> added_tokens_in_template(const TextSource& source) {
  const Tokenizer& tokenizer = *source.tokenizer;
  const std::string_view text = source.chat_template.text;
  std::vector<TokenId> ids = Encoder(tokenizer).encode(text.substr(0, valid_utf8_bytes(text)));
  std::erase_if(
      ids, [&](std::size_t id) { return id >= source.vocabulary || !tokenizer.added_id(tokenizer.spellings[id]); });
  return ids;
}

void set_up_chat(Job& job, TextSource& source, const ChatOrigin& origin) {
  ChatTemplateFiles& chat = source.chat_template;
  chat = chat_template_in(origin.files, std::filesystem::path(origin.tokenizer).parent_path());
  if (chat.text.empty()) return;
  if (!origin.template_file.empty()) chat.origin = origin.template_file;
  name_tokens(source, origin.files);
  if (!origin.is_resumed) {
    const bool asks_for_time = (chat.text + chat.tool_use).find("strftime_now") != std::string::npos;
    source.encoding.template_time = asks_for_time ? broadcast_value(job, local_time(), 0, "sending the date") : 0;
  }
  if (!origin.template_file.empty()) warn_of_plain_markers(job, source);
}

}  // namespace lockstep

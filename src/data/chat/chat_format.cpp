#include "data/chat/chat_format.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "data/text/json_lines.hpp"

namespace lockstep {
namespace {

// It goes inside each special token that a message spells out. UTF-8 never has this byte, and a template passes it on
// as part of the character before, so the rendered text still shows which tokens were typed.
constexpr char kEscape = '\xff';
constexpr std::string_view kStandInAnswer = "\uE000The answer.\uE001";

std::size_t common_prefix(std::string_view one, std::string_view other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

std::size_t common_suffix(std::string_view one, std::string_view other) {
  return std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin();
}

}  // namespace

/// A text, and the runs of it that are trained.
struct ChatFormat::Transcript {
  std::string text;
  std::vector<Range> trained;
};

/// Renders the starts of one conversation.
class ChatFormat::Renderer {
 public:
  Renderer(const ChatFormat& format, const Conversation& conversation)
      : template_(format.tool_use_template_ && !conversation.tools.is_null() ? *format.tool_use_template_
                                                                             : format.template_.value()),
        local_time_(format.source_.encoding.template_time),
        place_(conversation.place) {
    for (const auto& [name, token] : format.source_.chat_template.named_tokens)
      variables_.emplace_back(name, jinja::Value::string(token));
    naming_the_place([&] {
      const jinja::Value variables = jinja::Value::from_json(conversation.variables);
      variables_.insert(variables_.end(), variables.entries().begin(), variables.entries().end());
      variables_.emplace_back("tools", jinja::Value::from_json(conversation.tools));
      messages_ = jinja::Value::from_json(conversation.messages).items();
    });
    variables_.emplace_back("documents", jinja::Value::none());
  }

  bool has_generation_blocks() const { return template_.has_generation_blocks(); }

  jinja::Rendering whole() const { return render(messages_, false); }
  /// The first `count` messages, with the generation prompt.
  std::string prompt(std::size_t count) const { return render(first(count), true).text; }

  /// Message `index`, as the trained end of the text that it would follow in use, which is `before`.
  Transcript answer(std::size_t index, const std::string& before) const {
    std::string through = render(first(index + 1), false).text;
    const std::size_t shared = common_prefix(before, through);
    // A generation prompt may open more than a finished turn has, such as <think>.
    if (shared == before.size() || shared >= common_prefix(before, render(first(index), false).text)) {
      const std::size_t size = through.size();
      return {std::move(through), {{shared, size}}};
    }
    const std::string text = before + through.substr(start_of_answer(index, before, through));
    return {text, {{before.size(), text.size()}}};
  }

 private:
  jinja::Value::Items first(std::size_t count) const {
    return {messages_.begin(), messages_.begin() + static_cast<std::ptrdiff_t>(count)};
  }

  // The answer has changed earlier turns, as Mistral's template then drops the system message. It starts where
  // `through` looks most like the end of `before`, at or shortly before the place where another answer would differ.
  std::size_t start_of_answer(std::size_t index, std::string_view before, std::string_view through) const {
    constexpr std::size_t kBytesToSearch = 256;
    jinja::Value::Items other = first(index);
    other.push_back(jinja::Value::from_json({{"role", "assistant"}, {"content", kStandInAnswer}}));
    const std::size_t latest = common_prefix(through, render(std::move(other), false).text);
    before.remove_prefix(before.size() - std::min(before.size(), kBytesToSearch));
    std::pair<std::size_t, std::size_t> best;
    for (std::size_t start = latest - std::min(latest, kBytesToSearch); start <= latest; ++start)
      best = std::max(best, {common_suffix(before, through.substr(0, start)), start});
    return character_start(through, best.second);
  }

  jinja::Rendering render(jinja::Value::Items messages, bool adds_generation_prompt) const {
    jinja::Rendering rendering;
    naming_the_place([&] {
      jinja::Value::Entries variables = variables_;
      variables.emplace_back("messages", jinja::Value::sequence(std::move(messages)));
      variables.emplace_back("add_generation_prompt", jinja::Value::boolean(adds_generation_prompt));
      rendering = template_.render(variables, local_time_);
    });
    return rendering;
  }

  template <class Work>
  void naming_the_place(const Work& work) const {
    try {
      work();
    } catch (const std::runtime_error& error) {
      refuse("{} does not suit the chat template: {}", place_, error.what());
    }
  }

  const jinja::Template& template_;
  std::int64_t local_time_;
  const std::string& place_;
  jinja::Value::Entries variables_;
  jinja::Value::Items messages_;
};

ChatFormat::ChatFormat(const TextSource& source) : source_(source) {
  const ChatTemplateFiles& files = source.chat_template;
  if (files.text.empty()) return;
  template_.emplace(files.text, files.origin);
  if (!files.tool_use.empty()) tool_use_template_.emplace(files.tool_use, "tool_use beside " + files.origin);
  Conversation plain{.place = "a plain question and answer"};
  plain.add("user", "A question?");
  plain.add("assistant", std::string(kStandInAnswer));
  const std::string text = Renderer(*this, plain).whole().text;
  const std::size_t answer = text.rfind(kStandInAnswer);
  if (answer == text.npos) refuse("{} does not write the text of an answer, so it is no chat template", files.origin);
  try_tool_calls();
  const std::string_view after = trim(std::string_view(text).substr(answer + kStandInAnswer.size()));
  if (after.empty()) return;
  const std::size_t token =
      std::max(source.tokenizer->raw_added.length_at(after), source.tokenizer->special.length_at(after));
  end_of_turn_ = after.substr(0, token > 0 ? token : after.find_first_of(" \t\n"));
}

void ChatFormat::try_tool_calls() {
  const auto rendered_with = [&](const Json& arguments) -> std::optional<std::string> {
    Conversation calling;
    calling.add("user", "A question?");
    calling.add("assistant", "");
    const Json function{{"name", kStandInAnswer}, {"arguments", arguments}};
    calling.messages[1]["tool_calls"].push_back({{"type", "function"}, {"id", "call12345"}, {"function", function}});
    try {
      return Renderer(*this, calling).whole().text;
    } catch (const Error&) {
      return {};  // A row that calls a tool in this way meets the same fault, and is named.
    }
  };
  const std::string arguments = R"({"a": "b"})";
  takes_arguments_as_text_ = rendered_with(arguments).value_or("").find(arguments) != std::string::npos;
  const std::optional<std::string> text = rendered_with(Json::parse(arguments));
  writes_tool_calls_ = !text || text->find(kStandInAnswer) != std::string::npos;
}

// OpenAI's files have a call's arguments as JSON text, which most templates would quote a second time. And where a
// template leaves a call out, the empty answer that remains would teach the model to say nothing.
bool ChatFormat::fit_tool_calls(Conversation& conversation) const {
  bool loses_any = false;
  for (std::size_t index = 0; index < conversation.messages.size(); ++index) {
    Json& message = conversation.messages[index];
    if (!message.contains("tool_calls") || message["tool_calls"].empty()) continue;
    loses_any = !writes_tool_calls_;
    if (loses_any && message["content"] == "") conversation.are_answers[index] = false;
    for (Json& call : message["tool_calls"]) {
      Json& function = call.contains("function") ? call["function"] : call;
      if (takes_arguments_as_text_ || !function.contains("arguments") || !function["arguments"].is_string()) continue;
      const std::string text = function["arguments"];
      if (trim(text).starts_with('{'))
        function["arguments"] = parse_json_line(text, "the text of a call's arguments in " + conversation.place);
    }
  }
  return loses_any;
}

void ChatFormat::drop_end_token(std::string& answer) const {
  const std::string_view text(answer.data(), answer.find_last_not_of(" \t\r\n") + 1);
  const auto drop = [&](const std::string& end) {
    if (!text.ends_with(end) || !source_.tokenizer->added_id(end)) return false;
    answer.resize(text.size() - end.size());
    return true;
  };
  if (drop(end_of_turn_)) return;
  for (const std::size_t id : source_.encoding.end_of_text) {
    if (id < source_.tokenizer->spellings.size() && drop(source_.tokenizer->spellings[id])) return;
  }
}

bool ChatFormat::escape_special_tokens(Json& value) const {
  bool has_any = false;
  const auto escaped = [&](std::string_view rest) {
    std::string text;
    while (!rest.empty()) {
      const bool is_special = source_.tokenizer->special.length_at(rest) > 0;
      text += take_character(rest);
      if (is_special) text += kEscape;
      has_any = has_any || is_special;
    }
    return text;
  };
  if (value.is_string()) value = escaped(value.get_ref<const std::string&>());
  if (value.is_object()) {
    Json::object_t renamed;
    for (auto& [key, inner] : value.get_ref<Json::object_t&>()) renamed.emplace_back(escaped(key), std::move(inner));
    value = std::move(renamed);
  }
  if (!value.is_structured()) return has_any;
  for (Json& inner : value) has_any = escape_special_tokens(inner) || has_any;
  return has_any;
}

ChatFormat::Transcript ChatFormat::without_template(const Conversation& conversation) const {
  if (!conversation.is_text_pair)
    refuse("{} is a conversation, and the model has no chat template; give one with --chat-template",
           conversation.place);
  const std::string prompt = conversation.messages[0]["content"];
  const std::string text =
      prompt + (conversation.messages.size() > 1 ? conversation.messages[1].value("content", "") : "");
  return {text, {{prompt.size(), text.size()}}};
}

std::vector<ChatFormat::Transcript> ChatFormat::transcripts_of(const Conversation& conversation, LossOn loss_on,
                                                               Encoder& encoder, bool& was_cut) const {
  const Renderer renderer(*this, conversation);
  const std::vector<bool>& are_answers = conversation.are_answers;
  if (loss_on == LossOn::all) return {{renderer.whole().text}};
  if (renderer.has_generation_blocks()) {
    auto [text, blocks] = renderer.whole();
    std::vector<bool> are_wanted;
    for (std::size_t index = 0; index < are_answers.size(); ++index) {
      if (conversation.messages[index]["role"] == "assistant") are_wanted.push_back(are_answers[index]);
    }
    if (std::ranges::count(are_wanted, false) > 0 && are_wanted.size() != blocks.size())
      refuse(
          "{} has an answer that is not to be trained, and the template's generation blocks do not follow the answers",
          conversation.place);
    for (std::size_t index = 0; index < are_wanted.size(); ++index) {
      if (!are_wanted[index]) blocks[index] = {};
    }
    return {{std::move(text), std::move(blocks)}};
  }
  std::vector<Transcript> transcripts;
  // Each answer renders all before it, so it stops once no more can fit. It counts tokens only as the text doubles.
  std::size_t bytes_to_count_at = source_.conversation_context;
  for (std::size_t index = 1; index < are_answers.size(); ++index) {
    if (!are_answers[index]) continue;
    const std::string before = renderer.prompt(index);
    if (before.size() > bytes_to_count_at) {
      bytes_to_count_at = 2 * before.size();
      was_cut = tokens_of({before}, conversation.place, encoder).size() > source_.conversation_context;
      if (was_cut) break;
    }
    Transcript answer = renderer.answer(index, before);
    if (transcripts.empty() || !before.starts_with(transcripts.back().text) ||
        !answer.text.starts_with(transcripts.back().text))
      transcripts.emplace_back();
    transcripts.back().text = std::move(answer.text);
    transcripts.back().trained.push_back(answer.trained.front());
  }
  return transcripts;
}

std::vector<FlaggedToken> ChatFormat::tokens_of(const Transcript& transcript, const std::string& place,
                                                Encoder& encoder) const {
  std::string flags(transcript.text.size(), '\0');
  for (const Range run : transcript.trained) std::ranges::fill(slice(std::span(flags), run), FlaggedText::kTrained);
  FlaggedText flagged;
  for (std::size_t at = 0; at < flags.size(); ++at) {
    if (transcript.text[at] != kEscape) {
      flagged.text += transcript.text[at];
      flagged.flags += flags[at];
    } else if (!flagged.flags.empty()) {
      flagged.flags.back() |= FlaggedText::kPlain;
    }
  }
  // A character's bytes get the same flags, so that none is parted.
  for (std::size_t at = flagged.text.size(); at-- > 1;) {
    if (!begins_character(flagged.text[at])) flagged.flags[at - 1] |= flagged.flags[at];
  }
  for (std::size_t at = 1; at < flagged.text.size(); ++at) {
    if (!begins_character(flagged.text[at])) flagged.flags[at] = flagged.flags[at - 1];
  }
  if (valid_utf8_bytes(flagged.text) < flagged.text.size()) refuse("the chat template makes no UTF-8 of {}", place);
  std::vector<FlaggedToken> tokens = encoder.encode_flagged(flagged);
  for (std::size_t at = 0; !has_template() && at < source_.tokenizer->prompt_start.size(); ++at)
    tokens.insert(tokens.begin() + static_cast<std::ptrdiff_t>(at),
                  flagged_token(source_.tokenizer->prompt_start[at], false));
  for (const FlaggedToken token : tokens) {
    if (token.id >= source_.vocabulary) source_.refuse_beyond_vocabulary(token.id, place);
  }
  return tokens;
}

EncodedConversation ChatFormat::encode(Conversation conversation, LossOn loss_on, Encoder& encoder) const {
  if (conversation.messages.empty()) return {};
  for (Json& message : conversation.messages) {
    if (message["role"] == "assistant") drop_end_token(message["content"].get_ref<std::string&>());
  }
  EncodedConversation encoded{.lost_tool_calls = fit_tool_calls(conversation)};
  for (Json* const part : {&conversation.messages, &conversation.tools, &conversation.variables})
    encoded.had_special_tokens = escape_special_tokens(*part) || encoded.had_special_tokens;
  const std::vector<Transcript> transcripts = has_template()
                                                  ? transcripts_of(conversation, loss_on, encoder, encoded.was_cut)
                                                  : std::vector{without_template(conversation)};
  if (loss_on == LossOn::answers && std::ranges::count(conversation.are_answers, true) == 0) return encoded;
  for (const Transcript& transcript : transcripts) {
    std::vector<FlaggedToken> tokens = tokens_of(transcript, conversation.place, encoder);
    if (!has_template() && !source_.encoding.end_of_text.empty())
      tokens.push_back(flagged_token(source_.encoding.end_of_text.front(), true));
    for (FlaggedToken& token : tokens)
      token.is_trained = &token != tokens.data() && (token.is_trained || loss_on == LossOn::all);
    while (!tokens.empty() && (!tokens.back().is_trained || tokens.size() > source_.conversation_context)) {
      encoded.was_cut = encoded.was_cut || tokens.back().is_trained;
      tokens.pop_back();
    }
    if (!tokens.empty()) encoded.sequences.push_back(std::move(tokens));
  }
  return encoded;
}

std::vector<TokenId> ChatFormat::encode_prompt(Conversation conversation, Encoder& encoder) const {
  if (conversation.messages.empty()) refuse("{} has no message to answer", conversation.place);
  fit_tool_calls(conversation);
  for (Json* const part : {&conversation.messages, &conversation.tools, &conversation.variables})
    escape_special_tokens(*part);
  const Transcript prompt = has_template()
                                ? Transcript{Renderer(*this, conversation).prompt(conversation.messages.size())}
                                : without_template(conversation);
  std::vector<TokenId> ids;
  for (const FlaggedToken token : tokens_of(prompt, conversation.place, encoder)) ids.push_back(token.id);
  if (ids.empty()) refuse("{} has an empty prompt", conversation.place);
  return ids;
}

}  // namespace lockstep

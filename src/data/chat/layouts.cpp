#include "data/chat/layouts.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "data/text/json_lines.hpp"
#include "data/text/text_reader.hpp"

namespace lockstep {
namespace {

enum class RowLayout { none, messages, share_gpt, alpaca, pair };

/// A row's fields, by the names that the options give them.
class Fields {
 public:
  Fields(const Json& row, const ReadOptions& options) : row_(row), options_(options) {}

  std::string text_name() const { return options_.text_field.empty() ? "text" : options_.text_field; }
  std::string prompt_name() const { return options_.prompt_field.empty() ? "prompt" : options_.prompt_field; }
  std::string completion_name() const {
    return options_.completion_field.empty() ? "completion" : options_.completion_field;
  }
  bool are_named() const { return !options_.prompt_field.empty() || !options_.completion_field.empty(); }

  bool has(const std::string& name) const {
    return row_.contains(name) && std::ranges::count(options_.ignore_columns, name) == 0;
  }

  /// Null if it is missing.
  const Json& operator[](const std::string& name) const {
    static const Json missing;
    return has(name) ? row_[name] : missing;
  }

  // Files that join several sets have every set's fields, with nulls in those of the others.
  RowLayout layout() const {
    const std::array<std::pair<std::string, RowLayout>, 4> layouts{{{"messages", RowLayout::messages},
                                                                    {"conversations", RowLayout::share_gpt},
                                                                    {"instruction", RowLayout::alpaca},
                                                                    {prompt_name(), RowLayout::pair}}};
    if (are_named()) return RowLayout::pair;
    for (const bool may_be_null : {false, true}) {
      for (const auto& [name, layout] : layouts) {
        if (may_be_null ? has(name) : !(*this)[name].is_null()) return layout;
      }
    }
    return RowLayout::none;
  }

  std::string list() const {
    std::vector<std::string> names;
    for (auto field = row_.begin(); row_.is_object() && field != row_.end(); ++field) names.push_back(field.key());
    return names.empty() ? "it has no fields" : "its fields are " + format_list(names, 8);
  }

 private:
  const Json& row_;
  const ReadOptions& options_;
};

constexpr std::string_view kLayoutsAdvice =
    "A row needs messages, conversations, instruction and output, prompt and completion, or text; for other names, "
    "give --prompt-field and --completion-field, or --text-field";

class ConversationReader {
 public:
  ConversationReader(const JsonRow& row, const ReadOptions& options, bool needs_answer)
      : fields_(row.fields, options), needs_answer_(needs_answer), made_{.place = row.place} {}

  Conversation read() && {
    const RowLayout layout = fields_.layout();
    if (layout == RowLayout::none) refuse("{} is no conversation: {}. {}", made_.place, fields_.list(), kLayoutsAdvice);
    if (layout == RowLayout::messages) add_messages("messages");
    if (layout == RowLayout::share_gpt) add_messages("conversations");
    if (layout == RowLayout::alpaca) add_alpaca();
    if (layout == RowLayout::pair) add_pair();
    add_system_message();
    if (is_rejected()) made_.are_answers.assign(made_.are_answers.size(), false);
    made_.tools = parsed("tools", Json::value_t::array, "a list");
    if (Json variables = parsed("chat_template_kwargs", Json::value_t::object, "an object"); !variables.is_null())
      made_.variables = std::move(variables);
    return std::move(made_);
  }

 private:
  [[noreturn]] void refuse_field(const std::string& field, const Json& value, std::string_view wanted) const {
    refuse("{} has {} as {}, which must be {}", made_.place, value.is_null() ? "nothing" : printable(value.dump(), 100),
           field, wanted);
  }

  /// Tables often hold a list or an object as its JSON text.
  Json parsed(const std::string& field, Json::value_t type, std::string_view wanted) const {
    Json value = fields_[field];
    if (value.is_string()) {
      const std::string text = value;
      value = trim(text).empty() ? Json() : parse_json_line(text, fmt::format("{} in {}", field, made_.place));
    }
    if (!value.is_null() && value.type() != type) refuse_field(field, value, wanted);
    return value;
  }

  /// A number or a yes or no stands for its JSON text, and null for no text.
  std::string text_of(const Json& value, const std::string& field) const {
    if (value.is_structured()) refuse_field(field, value, "a string");
    return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
  }

  const Json& required(const std::string& field, bool is_needed = true) const {
    if (is_needed && !fields_.has(field))
      refuse("{} has no field \"{}\": {}. {}", made_.place, field, fields_.list(), kLayoutsAdvice);
    return fields_[field];
  }

  void add_alpaca() {
    for (const Json& turn : parsed("history", Json::value_t::array, "a list")) {
      if (!turn.is_array() || turn.size() != 2) refuse_field("an item of history", turn, "a question and its answer");
      made_.add("user", text_of(turn[0], "history"));
      made_.add("assistant", text_of(turn[1], "history"));
    }
    const std::string instruction = text_of(fields_["instruction"], "instruction");
    // Dolly's rows differ only in two names.
    const char* const input_field = fields_.has("input") ? "input" : "context";
    const char* const output_field = fields_.has("response") && !fields_.has("output") ? "response" : "output";
    const std::string input = text_of(fields_[input_field], input_field);
    made_.add("user", instruction + (instruction.empty() || input.empty() ? "" : "\n\n") + input);
    made_.add("assistant", text_of(required(output_field, needs_answer_), output_field));
  }

  // A file of preferences marks the answers that the model should avoid. In CSV the mark is a word.
  bool is_rejected() const {
    if (fields_.prompt_name() == "label" || fields_.completion_name() == "label") return false;
    const Json& label = fields_["label"];
    return label == false || (label.is_string() && lower_case(label.get<std::string>()) == "false");
  }

  // The prompt and the completion may also be lists of messages. The assistant's in the prompt are only context.
  void add_pair() {
    const std::string prompt = fields_.prompt_name();
    const std::string completion = fields_.completion_name();
    if (required(prompt).is_array()) {
      add_messages(prompt);
      made_.are_answers.assign(made_.are_answers.size(), false);
    } else {
      made_.add("user", text_of(fields_[prompt], prompt));
    }
    if (required(completion, needs_answer_).is_array()) return add_messages(completion);
    made_.is_text_pair = !fields_[prompt].is_array();
    made_.add("assistant", text_of(fields_[completion], completion));
  }

  void add_system_message() {
    const std::string system = text_of(fields_["system"], "system");
    if (system.empty() || made_.messages.empty() || made_.messages[0]["role"] == "system") return;
    made_.messages.insert(made_.messages.begin(), Json{{"role", "system"}, {"content", system}});
    made_.are_answers.insert(made_.are_answers.begin(), false);
    made_.is_text_pair = false;
  }

  void add_messages(const std::string& field) {
    Json messages = parsed(field, Json::value_t::array, "a list of messages");
    for (std::size_t index = 0; index < messages.size(); ++index)
      add_message(std::move(messages[index]), fmt::format("{}[{}]", field, index));
  }

  void add_message(Json given, const std::string& field) {
    if (!given.is_object()) refuse_field(field, given, "an object with a role and a content");
    const bool is_share_gpt = !given.contains("role") && given.contains("from");
    const char* const role_key = is_share_gpt ? "from" : "role";
    const char* const content_key = is_share_gpt ? "value" : "content";
    const std::string role = role_of(given[role_key], field + "." + role_key);
    const bool lacks_content = !given.contains(content_key);
    Json message{{"role", role}, {"content", content_of(given[content_key], role, field + "." + content_key)}};
    for (const auto& [key, value] : given.get_ref<Json::object_t&>()) {
      if (key != role_key && key != content_key && !value.is_null()) message[key] = value;
    }
    if (role == "function_call") message = tool_call_in(message["content"], field);
    if (message.contains("function_call") && !message.contains("tool_calls"))
      message["tool_calls"] = tool_call_in(Json(message["function_call"].dump()), field)["tool_calls"];
    if (lacks_content && !message.contains("tool_calls")) refuse_field(field + "." + content_key, {}, "a string");
    if (message["content"].is_null()) message["content"] = "";
    name_reasoning(message);
    const Json weight = message.value("weight", Json(1));
    if (!weight.is_boolean() && weight != 0 && weight != 1) refuse_field(field + ".weight", weight, "0 or 1");
    const bool has_substance =
        !trim(text_of(message["content"].is_string() ? message["content"] : Json(), field)).empty() ||
        !message.value("tool_calls", Json()).empty();
    const bool is_trained = weight.is_boolean() ? weight.get<bool>() : weight == 1;
    made_.are_answers.push_back(message["role"] == "assistant" && has_substance && is_trained);
    made_.messages.push_back(std::move(message));
  }

  // A template would drop a role that it does not know, or write it and train on nothing.
  std::string role_of(const Json& given, const std::string& field) const {
    constexpr std::array kRoles{"system", "developer",    "user",    "assistant",
                                "tool",   "tool_results", "ipython", "function_call"};
    constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, const char*>>({{"human", "user"},
                                                                                        {"gpt", "assistant"},
                                                                                        {"chatgpt", "assistant"},
                                                                                        {"model", "assistant"},
                                                                                        {"bot", "assistant"},
                                                                                        {"observation", "tool"},
                                                                                        {"function", "tool"}});
    const std::string role = given.is_string() ? lower_case(trim(given.get<std::string>())) : "";
    for (const auto& [synonym, standard] : kSynonyms) {
      if (role == synonym) return standard;
    }
    if (std::ranges::count(kRoles, role) == 0) refuse_field(field, given, "system, user, assistant or tool");
    return role;
  }

  // Most templates take only a string, and would print a list of parts as Python does.
  Json content_of(const Json& given, const std::string& role, const std::string& field) const {
    const auto is_text_part = [](const Json& part) { return part.contains("text") && part["text"].is_string(); };
    if (given.is_array() && std::all_of(given.begin(), given.end(), is_text_part)) {
      std::string text;
      for (const Json& part : given) text += part["text"].get<std::string>();
      return text;
    }
    const bool is_result = role.starts_with("tool") || role == "ipython";
    return given.is_null() || (is_result && given.is_structured()) ? given : Json(text_of(given, field));
  }

  /// ShareGPT's files have calls as JSON text.
  Json tool_call_in(const Json& text, const std::string& field) const {
    const Json given = parse_json_line(text_of(text, field), fmt::format("{} in {}", field, made_.place));
    Json calls;
    for (const Json& call : given.is_array() ? given : Json::array({given}))
      calls.push_back({{"type", "function"}, {"function", call}});
    return {{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}};
  }

  // As transformers does, since templates differ in the name that they read.
  static void name_reasoning(Json& message) {
    for (const char* const key : {"reasoning_content", "thinking", "reasoning"}) {
      if (!message.contains(key)) continue;
      const Json reasoning = message[key];
      message["reasoning_content"] = reasoning;
      if (!message.contains("thinking")) message["thinking"] = reasoning;
      return;
    }
  }

  Fields fields_;
  bool needs_answer_;
  Conversation made_;
};

}  // namespace

void Conversation::add(std::string_view role, std::string content) {
  are_answers.push_back(role == "assistant" && !trim(content).empty());
  messages.push_back({{"role", role}, {"content", std::move(content)}});
}

void Conversation::drop_last_answer() {
  if (messages.empty() || messages.back()["role"] != "assistant") return;
  messages.erase(messages.size() - 1);
  are_answers.pop_back();
}

std::string field_name_for(const std::string& column, const ReadOptions& options) {
  constexpr std::array kNames{"messages", "conversations", "instruction", "input", "context", "output", "response",
                              "prompt",   "completion",    "system",      "tools", "text",    "label"};
  const std::string lower = lower_case(column);
  for (const std::string* const named : {&options.text_field, &options.prompt_field, &options.completion_field}) {
    if (lower == lower_case(*named)) return *named;
  }
  return std::ranges::count(kNames, lower) > 0 && std::ranges::count(options.ignore_columns, column) == 0 ? lower
                                                                                                          : column;
}

bool is_conversation(const Json& row, const ReadOptions& options) {
  const Fields fields(row, options);
  return fields.are_named() ||
         (options.text_field.empty() && !fields.has(fields.text_name()) && fields.layout() != RowLayout::none);
}

std::string advice_on_other_layout(const Json& row, const ReadOptions& options) {
  if (!options.text_field.empty() || Fields(row, options).layout() == RowLayout::none) return "";
  return "to train on its answers, add --ignore-columns text. --text-field text keeps it so";
}

std::string unread_input_field(const Json& row, const ReadOptions& options) {
  const Fields fields(row, options);
  if (fields.layout() != RowLayout::pair) return "";
  for (const char* const name : {"input", "context"}) {
    if (fields.has(name) && name != fields.prompt_name() && name != fields.completion_name()) return name;
  }
  return "";
}

std::optional<std::string> take_document(JsonRow& row, const ReadOptions& options) {
  const Fields fields(row.fields, options);
  const std::string name = fields.text_name();
  if (fields.has(name) && fields[name].is_null()) return {};
  if (!fields[name].is_string())
    refuse("{} has no string under \"{}\": {}. {}", row.place, name, fields.list(),
           fields.layout() == RowLayout::none ? kLayoutsAdvice : "The first row is a document, so all must be");
  return std::move(row.fields[name].get_ref<std::string&>());
}

Conversation read_conversation(const JsonRow& row, const ReadOptions& options, bool needs_answer) {
  return ConversationReader(row, options, needs_answer).read();
}

}  // namespace lockstep

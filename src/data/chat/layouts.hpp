#pragma once

// The ways in which a row may hold a document or a conversation.

#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "lockstep/read_options.hpp"

namespace lockstep {

struct JsonRow;

/// In the form that chat templates take.
struct Conversation {
  Json messages = Json::array();  ///< Each has a known role. Its content is a string, unless it is a tool's or null.
  std::vector<bool> are_answers;  ///< For each message, whether it is the assistant's and has something to learn from.
  Json tools;                     ///< Null or a list.
  Json variables = Json::object();  ///< Further ones for the template.
  bool is_text_pair = false;        ///< A prompt and its completion, which need no template.
  std::string place;

  void add(std::string_view role, std::string content);
  /// Leaves what a model is to answer.
  void drop_last_answer();
};

/// A table's column, under the name of the field that it is, whatever its letter case. Any other keeps its name.
std::string field_name_for(const std::string& column, const ReadOptions& options);

/// Whether a source that starts with this row holds conversations, and not documents.
bool is_conversation(const Json& row, const ReadOptions& options);

/// For a document that has the fields of a conversation too, the option that would choose those. Otherwise empty.
std::string advice_on_other_layout(const Json& row, const ReadOptions& options);

/// A field that looks like part of the question, and that the options' choice of fields leaves out. Otherwise empty.
std::string unread_input_field(const Json& row, const ReadOptions& options);

// These two refuse a bad row, by its place and field.

/// Nothing if the row's text is null.
std::optional<std::string> take_document(JsonRow& row, const ReadOptions& options);
/// Unless it `needs_answer`, a prompt may lack the field of its completion.
Conversation read_conversation(const JsonRow& row, const ReadOptions& options, bool needs_answer);

}  // namespace lockstep

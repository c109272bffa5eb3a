#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/chat/layouts.hpp"
#include "data/text/encoder.hpp"
#include "data/text/text_source.hpp"
#include "jinja/template.hpp"

namespace lockstep {

struct EncodedConversation {
  /// One, unless the template rewrites earlier turns. Each starts with a token that is not trained, and ends with one
  /// that is. None if there is nothing to learn from.
  std::vector<std::vector<FlaggedToken>> sequences;
  bool was_cut = false;
  bool had_special_tokens = false;  ///< Typed in a message, where they stay text.
  bool lost_tool_calls = false;     ///< Which the template does not write.
};

/// Turns conversations into tokens, by a model's chat template. Threads may share one, each with an encoder of its own.
class ChatFormat {
 public:
  /// `source` has a tokenizer, and must outlive it. Refuses a template that cannot write a plain conversation.
  explicit ChatFormat(const TextSource& source);

  bool has_template() const { return template_.has_value(); }
  /// What the template writes to end an answer, such as <|im_end|>. It may be empty, or several tokens.
  const std::string& end_of_turn() const { return end_of_turn_; }

  // These two refuse a fault by the conversation's place.

  EncodedConversation encode(Conversation conversation, LossOn loss_on, Encoder& encoder) const;
  /// What the model sees before its answer to the conversation.
  std::vector<TokenId> encode_prompt(Conversation conversation, Encoder& encoder) const;

 private:
  class Renderer;
  struct Transcript;

  void try_tool_calls();
  bool fit_tool_calls(Conversation& conversation) const;
  void drop_end_token(std::string& answer) const;
  bool escape_special_tokens(Json& value) const;
  std::vector<Transcript> transcripts_of(const Conversation& conversation, LossOn loss_on, Encoder& encoder,
                                         bool& was_cut) const;
  std::vector<FlaggedToken> tokens_of(const Transcript& transcript, const std::string& place, Encoder& encoder) const;
  Transcript without_template(const Conversation& conversation) const;

  const TextSource& source_;
  std::optional<jinja::Template> template_;
  std::optional<jinja::Template> tool_use_template_;
  std::string end_of_turn_;
  bool writes_tool_calls_ = true;
  bool takes_arguments_as_text_ = false;
};

}  // namespace lockstep

#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/error.hpp"
#include "data/encoding.hpp"
#include "data/text/tokenizer.hpp"

namespace lockstep {

/// A model's chat template, as its files have it. It is parsed only if conversations need it.
struct ChatTemplateFiles {
  std::string origin;                               ///< For messages.
  std::string text;                                 ///< Empty if there is none.
  std::string tool_use;                             ///< For conversations with tools, if they have one of their own.
  std::map<std::string, std::string> named_tokens;  ///< Such as bos_token.
};

/// How data is to be read for a language model.
struct TextSource {
  TextEncoding encoding;                       ///< Its context is that of a window of documents.
  std::size_t vocabulary = 0;                  ///< 0 if token files are to decide.
  std::shared_ptr<const Tokenizer> tokenizer;  ///< Null if there is none.
  std::size_t conversation_context = 0;        ///< The tokens at which a conversation is cut.
  ChatTemplateFiles chat_template;

  /// `place` says where the token was found.
  [[noreturn]] void refuse_beyond_vocabulary(std::size_t id, const std::string& place) const {
    refuse(
        "{} has '{}', which is token {}, and the model has only {}; check --tokenizer, or train with --init and "
        "--tokenizer, which adds rows for new tokens",
        place, tokenizer->spellings[id], id, format_count(vocabulary));
  }
};

}  // namespace lockstep

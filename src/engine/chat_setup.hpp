#pragma once

#include <string>

#include "checkpoint/transformers_files.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

struct ChatOrigin {
  const TextFiles& files;            ///< The tokenizer's, with the template among them.
  const std::string& tokenizer;      ///< Its path, for messages.
  const std::string& template_file;  ///< As in --chat-template.
  bool is_resumed;
};

/// Those that the template spells out, perhaps repeated.
std::vector<TokenId> added_tokens_in_template(const TextSource& source);

/// Gives `source`, which has its tokenizer and end tokens, its chat template if there is one. All ranks call it
/// together.
void set_up_chat(Job& job, TextSource& source, const ChatOrigin& origin);

}  // namespace lockstep

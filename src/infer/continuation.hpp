#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/text/text_source.hpp"
#include "kernels/random.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

class ChatFormat;

/// A prompt, and the tokens that are chosen after it.
class Continuation {
 public:
  /// With a `format`, it is an answer, which also ends at the end of a turn. `source` and `options` must outlive it.
  Continuation(std::vector<TokenId> prompt, const TextSource& source, const SamplingOptions& options, RandomKey key,
               const ChatFormat* format = nullptr);

  std::span<const TokenId> ids() const { return ids_; }
  bool has_ended() const { return has_stopped_ || was_cut(); }
  /// Whether --tokens ended it before the model had finished.
  bool was_cut() const { return !has_stopped_ && tokens_ == options_->tokens; }

  /// Chooses the next token. Returns the whole characters that this adds to `text`.
  std::string advance(std::span<const float> logits);

  // The generated text and its number of tokens, without the prompt or the stop token.
  const std::string& text() const { return text_; }
  std::uint64_t tokens() const { return tokens_; }

 private:
  std::string release_text();

  std::vector<TokenId> ids_;
  const TextSource* source_;
  const SamplingOptions* options_;
  RandomKey key_;
  std::string end_of_turn_;
  bool drops_first_space_;
  std::string held_back_;  ///< Part of a character, or what may become the end of the turn.
  std::string text_;
  std::uint64_t tokens_ = 0;
  bool has_stopped_ = false;
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/conversation_tokens.hpp"
#include "data/text/tokenizer.hpp"

namespace lockstep {

/// Valid UTF-8, with flags for each of its bytes.
struct FlaggedText {
  static constexpr char kTrained = 1;  ///< A token that overlaps this byte counts in the loss.
  static constexpr char kPlain = 2;    ///< No added token is recognised over this byte.

  std::string text;
  std::string flags;
};

/// Applies a tokenizer on one thread, and remembers common words.
class Encoder {
 public:
  explicit Encoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// `text` is valid UTF-8. It `continues` another if it is what follows a cut of `Tokenizer::find_cut`.
  std::vector<TokenId> encode(std::string_view text, bool continues = false);
  std::vector<FlaggedToken> encode_flagged(const FlaggedText& text);

 private:
  struct Piece;

  template <class Visit>
  void split_added(const AddedTokens& added, Piece piece, const Visit& visit);
  void add_text(Piece text);
  void add_normalized(Piece piece);
  void add_words(Piece piece, std::size_t level);
  void add_word(Piece word);
  void flag_tokens(Piece word, std::size_t first_token);
  std::vector<TokenId> encode_word(const std::string& word) const;
  bool can_spell(std::string_view character) const;

  const Tokenizer& tokenizer_;
  std::unordered_map<std::string, std::vector<TokenId>> known_words_;
  std::vector<TokenId> ids_;
  std::vector<bool> are_trained_;  ///< For each id, if the text has flags.
};

}  // namespace lockstep

#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/text/merges.hpp"
#include "data/text/pattern.hpp"

namespace lockstep {

/// Byte-level BPE, as a tokenizer.json describes it.
struct Tokenizer {
  using IdsByText = std::unordered_map<std::string, TokenId>;

  std::vector<std::string> spellings;  ///< The bytes of each token.

  // In the order in which they apply.
  IdsByText added_tokens;
  std::vector<Pattern> added_patterns;               ///< They find those in a text.
  std::vector<Pattern> word_patterns;                ///< Each cuts the pieces of the one before.
  IdsByText whole_words;                             ///< Empty unless a word that is a token skips the merges.
  std::array<std::optional<TokenId>, 256> byte_ids;  ///< A byte without one is dropped, as `tokenizers` drops it.
  Merges merges;

  /// Text may be cut where this matches, and its parts be tokenized apart. Empty if that is known of no place.
  std::optional<Pattern> boundary;

  std::vector<TokenId> prompt_start;  ///< What goes before a prompt.
};

/// Refuses by name whatever would change the result and is not implemented.
Tokenizer parse_tokenizer(std::string_view json, const std::string& origin);

/// A tokenizer.json in which each byte is the token of its own value.
std::string byte_tokenizer_json();

/// Applies a tokenizer on one thread, and remembers common words.
class Encoder {
 public:
  explicit Encoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// `text` is valid UTF-8.
  std::vector<TokenId> encode(std::string_view text);

 private:
  void split_added(std::string_view text, std::size_t level);
  void split_words(std::string_view text, std::size_t level);
  void add_word(std::string_view word);
  std::vector<TokenId> encode_word(const std::string& word) const;

  const Tokenizer& tokenizer_;
  std::unordered_map<std::string, std::vector<TokenId>> known_words_;
  std::vector<TokenId> ids_;
};

}  // namespace lockstep

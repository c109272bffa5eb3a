#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/text/merges.hpp"
#include "data/text/pattern.hpp"

namespace lockstep {

using IdsByText = std::unordered_map<std::string, TokenId>;

/// Tokens that are found in a text as they are, before it is cut into words.
class AddedTokens {
 public:
  void add(const std::string& text, TokenId id);

  const IdsByText& ids() const { return ids_; }
  std::size_t longest() const { return lengths_.empty() ? 0 : *lengths_.begin(); }

  /// The length of the longest that `text` starts with, or 0.
  std::size_t length_at(std::string_view text) const;

 private:
  IdsByText ids_;
  std::set<std::size_t, std::greater<>> lengths_;
  std::bitset<256> first_bytes_;
};

/// Byte-level BPE, as a tokenizer.json describes it.
struct Tokenizer {
  std::optional<TokenId> added_id(const std::string& text) const;
  /// Of an added token, or of another with exactly these bytes.
  std::optional<TokenId> id_of(const std::string& text) const;

  /// A place from `from` on where `text`, which may continue, can be cut, and its parts be tokenized apart.
  std::optional<std::size_t> find_cut(std::string_view text, std::size_t from) const;

  std::vector<std::string> spellings;  ///< The bytes of each token.
  std::uint64_t vocabulary_hash = 0;   ///< Of those that the BPE model itself has, however its file is laid out.

  // In the order in which they apply.
  std::array<AddedTokens, 2> added;                  ///< Those that the file calls `normalized` come second.
  std::vector<Pattern> word_patterns;                ///< Each cuts the pieces of the one before.
  IdsByText whole_words;                             ///< Empty unless a word that is a token skips the merges.
  std::array<std::optional<TokenId>, 256> byte_ids;  ///< A byte without one is dropped, as `tokenizers` drops it.
  Merges merges;

  std::optional<Pattern> boundary;  ///< Matches only where a word is sure to start.

  std::vector<TokenId> prompt_start;  ///< What goes before a prompt.
};

/// Refuses by name whatever would change the result and is not implemented.
Tokenizer parse_tokenizer(std::string_view json, const std::string& origin);

/// Adds the tokens that only a tokenizer_config.json has. Refuses a setting there that would change the ids.
void apply_tokenizer_config(Tokenizer& tokenizer, std::string_view json, const std::string& origin);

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

#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <set>
#include <span>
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

/// What SentencePiece writes for a space. lockstep's spellings have the space itself, so here the mark becomes one.
inline constexpr std::string_view kSpaceMark = "\u2581";

/// SentencePiece's treatment of spaces, which a tokenizer.json has either as a normalizer or as a pre-tokenizer.
struct SpaceMarks {
  enum class Prefix { never, at_the_start, after_added_tokens_too };

  bool are_normalized = false;  ///< The prefix is then added even before a space.
  Prefix prefix = Prefix::never;
};

/// Byte-level or SentencePiece-style BPE, as a tokenizer.json describes it.
struct Tokenizer {
  std::optional<TokenId> added_id(const std::string& text) const;
  /// Of an added token, or of another with exactly these bytes.
  std::optional<TokenId> id_of(const std::string& text) const;

  /// A place from `from` on where `text`, which may continue, can be cut, and its parts be tokenized apart.
  std::optional<std::size_t> find_cut(std::string_view text, std::size_t from) const;

  std::vector<std::string> spellings;  ///< The bytes of each token.
  std::uint64_t vocabulary_hash = 0;   ///< Of those that the BPE model itself has, however its file is laid out.
  IdsByText added_ids;
  AddedTokens special;  ///< The added tokens that are marked so.

  // In the order in which they apply.
  AddedTokens raw_added;
  bool composes = false;  ///< NFC.
  std::optional<SpaceMarks> space_marks;
  AddedTokens normalized_added;
  std::vector<Pattern> word_patterns;                ///< Each cuts the pieces of the one before.
  IdsByText whole_words;                             ///< Empty unless a word that is a token skips the merges.
  IdsByText character_ids;                           ///< Empty for byte-level BPE.
  std::array<std::optional<TokenId>, 256> byte_ids;  ///< For the other characters.
  std::optional<TokenId> unknown;  ///< For a character that those lack too. Without it, `tokenizers` drops the bytes.
  bool fuses_unknown = false;      ///< A run of such characters is one token.
  Merges merges;

  std::optional<Pattern> boundary;  ///< Matches only where a word is sure to start.

  std::vector<TokenId> prompt_start;  ///< What goes before a prompt.
};

/// Refuses by name whatever would change the result and is not implemented.
Tokenizer parse_tokenizer(std::string_view json, const std::string& origin);

/// Adds the tokens that only a tokenizer_config.json has. Refuses a setting there that would change the ids.
void apply_tokenizer_config(Tokenizer& tokenizer, std::string_view json, const std::string& origin);

/// The tokenizer.json that `tokenizer` came from, with those of `tokens` that it lacks, as special ones.
std::string with_special_tokens(std::string json, const Tokenizer& tokenizer, std::span<const std::string> tokens);

/// A tokenizer.json in which each byte is the token of its own value.
std::string byte_tokenizer_json();

}  // namespace lockstep

#include "data/text/encoder.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "core/unicode.hpp"

namespace lockstep {

struct Encoder::Piece {
  std::string_view text;
  std::string_view flags;  ///< Empty if the text has none.
  bool is_first = true;    ///< Of the whole text.
  bool continues = false;  ///< It is the rest of a piece that was cut.

  Piece part(std::size_t begin, std::size_t size = std::string_view::npos) const {
    return {text.substr(begin, size), flags.empty() ? flags : flags.substr(begin, size), is_first && begin == 0,
            continues && begin == 0};
  }
  Piece rewritten(const FlaggedText& as) const { return {as.text, as.flags, is_first, continues}; }
  bool has(char flag) const {
    return std::ranges::any_of(flags, [&](char own) { return (own & flag) != 0; });
  }

  /// Appends `bytes` to `target`, with the flags that this piece has at `place`.
  void append_to(FlaggedText& target, std::string_view bytes, std::size_t place) const {
    target.text += bytes;
    if (!flags.empty()) target.flags.append(bytes.size(), flags[place]);
  }

  /// NFC, of each run of equal flags.
  FlaggedText composed_runs() const {
    FlaggedText result;
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = flags.empty() ? text.size() : flags.find_first_not_of(flags[begin], begin);
      append_to(result, to_nfc(text.substr(begin, end - begin)).value(), begin);
    }
    return result;
  }

  FlaggedText with_spaces(const SpaceMarks& marks) const {
    FlaggedText result;
    const bool has_space = text.starts_with(' ') || text.starts_with(kSpaceMark);
    const bool is_due = marks.prefix == SpaceMarks::Prefix::after_added_tokens_too ||
                        (marks.prefix == SpaceMarks::Prefix::at_the_start && is_first);
    if (is_due && !continues && (marks.are_normalized || !has_space)) append_to(result, " ", 0);
    for (std::size_t at = 0; at < text.size();) {
      const bool is_mark = text.substr(at).starts_with(kSpaceMark);
      append_to(result, is_mark ? " " : text.substr(at, 1), at);
      at += is_mark ? kSpaceMark.size() : 1;
    }
    return result;
  }
};

std::vector<TokenId> Encoder::encode(std::string_view text, bool continues) {
  add_text({.text = text, .continues = continues});
  return std::exchange(ids_, {});
}

std::vector<FlaggedToken> Encoder::encode_flagged(const FlaggedText& text) {
  add_text({text.text, text.flags});
  std::vector<FlaggedToken> tokens;
  for (std::size_t i = 0; i < ids_.size(); ++i) tokens.push_back(flagged_token(ids_[i], are_trained_[i]));
  ids_.clear();
  are_trained_.clear();
  return tokens;
}

/// Adds the ids of the `added` tokens, and calls `visit` for the pieces between them that are not empty.
template <class Visit>
void Encoder::split_added(const AddedTokens& added, Piece piece, const Visit& visit) {
  for (std::size_t at = 0; added.longest() > 0 && at < piece.text.size();) {
    const std::size_t length = added.length_at(piece.text.substr(at));
    if (length == 0 || piece.part(at, length).has(FlaggedText::kPlain)) {
      ++at;
      continue;
    }
    if (at > 0) visit(piece.part(0, at));
    const Piece token = piece.part(at, length);
    ids_.push_back(added.ids().at(std::string(token.text)));
    if (!token.flags.empty()) are_trained_.push_back(token.has(FlaggedText::kTrained));
    piece = piece.part(std::exchange(at, 0) + length);
  }
  if (!piece.text.empty()) visit(piece);
}

void Encoder::add_text(Piece text) {
  const std::optional<SpaceMarks>& marks = tokenizer_.space_marks;
  split_added(tokenizer_.raw_added, text, [&](Piece piece) {
    if (tokenizer_.composes) return add_normalized(piece.rewritten(piece.composed_runs()));
    if (marks && marks->are_normalized) return add_normalized(piece.rewritten(piece.with_spaces(*marks)));
    add_normalized(piece);
  });
}

void Encoder::add_normalized(Piece piece) {
  const std::optional<SpaceMarks>& marks = tokenizer_.space_marks;
  split_added(tokenizer_.normalized_added, piece, [&](Piece between) {
    if (marks && !marks->are_normalized) return add_words(between.rewritten(between.with_spaces(*marks)), 0);
    add_words(between, 0);
  });
}

void Encoder::add_words(Piece piece, std::size_t level) {
  if (level == tokenizer_.word_patterns.size()) return add_word(piece);
  tokenizer_.word_patterns[level].split(piece.text, [&](std::string_view word) {
    add_words(piece.part(word.data() - piece.text.data(), word.size()), level + 1);
  });
}

void Encoder::add_word(Piece word) {
  constexpr std::size_t kMaxKnownWords = 100'000;
  constexpr std::size_t kMaxKnownBytes = 64;
  const std::string key(word.text);
  auto known = known_words_.find(key);
  if (known == known_words_.end()) known = known_words_.emplace(key, encode_word(key)).first;
  const std::size_t first_token = ids_.size();
  ids_.insert(ids_.end(), known->second.begin(), known->second.end());
  if (key.size() > kMaxKnownBytes || known_words_.size() > kMaxKnownWords) known_words_.erase(known);
  if (!word.flags.empty()) flag_tokens(word, first_token);
}

// Follows the tokens' spellings through the word, past any bytes that were dropped.
void Encoder::flag_tokens(Piece word, std::size_t first_token) {
  for (const TokenId id : std::span(ids_).subspan(first_token)) {
    std::string_view rest = word.text;
    if (id == tokenizer_.unknown) {
      for (std::string_view next = rest; !next.empty() && !can_spell(take_character(next));) {
        rest = next;
        if (!tokenizer_.fuses_unknown) break;
      }
    } else {
      for (const char byte : tokenizer_.spellings[id]) rest.remove_prefix(rest.find(byte) + 1);
    }
    const std::size_t length = word.text.size() - rest.size();
    are_trained_.push_back(word.part(0, length).has(FlaggedText::kTrained));
    word = word.part(length);
  }
}

bool Encoder::can_spell(std::string_view character) const {
  return tokenizer_.character_ids.contains(std::string(character)) ||
         std::ranges::all_of(character, [&](unsigned char byte) { return tokenizer_.byte_ids[byte].has_value(); });
}

std::vector<TokenId> Encoder::encode_word(const std::string& word) const {
  if (const auto whole = tokenizer_.whole_words.find(word); whole != tokenizer_.whole_words.end())
    return {whole->second};
  std::vector<TokenId> ids;
  ids.reserve(word.size());
  const auto add_bytes = [&](std::string_view bytes) {
    for (const unsigned char byte : bytes) {
      if (const std::optional<TokenId> id = tokenizer_.byte_ids[byte]) ids.push_back(*id);
    }
  };
  if (!tokenizer_.space_marks) add_bytes(word);
  for (std::string_view rest = word; tokenizer_.space_marks && !rest.empty();) {
    const std::string character(take_character(rest));
    if (const auto own = tokenizer_.character_ids.find(character); own != tokenizer_.character_ids.end()) {
      ids.push_back(own->second);
    } else if (can_spell(character)) {
      add_bytes(character);
    } else if (tokenizer_.unknown && !(tokenizer_.fuses_unknown && !ids.empty() && ids.back() == tokenizer_.unknown)) {
      ids.push_back(*tokenizer_.unknown);
    }
  }
  if (!tokenizer_.merges.empty()) tokenizer_.merges.apply(ids);
  return ids;
}

}  // namespace lockstep

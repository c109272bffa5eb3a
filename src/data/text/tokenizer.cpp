#include "data/text/tokenizer.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {

void AddedTokens::add(const std::string& text, TokenId id) {
  if (text.empty()) return;
  ids_[text] = id;
  lengths_.insert(text.size());
  first_bytes_.set(static_cast<unsigned char>(text.front()));
}

std::size_t AddedTokens::length_at(std::string_view text) const {
  if (!first_bytes_[static_cast<unsigned char>(text.front())]) return 0;
  const auto found = std::ranges::find_if(lengths_, [&](std::size_t length) {
    return length <= text.size() && ids_.contains(std::string(text.substr(0, length)));
  });
  return found == lengths_.end() ? 0 : *found;
}

std::optional<TokenId> Tokenizer::added_id(const std::string& text) const {
  for (const AddedTokens& tokens : added) {
    if (tokens.ids().contains(text)) return tokens.ids().at(text);
  }
  return {};
}

std::optional<TokenId> Tokenizer::id_of(const std::string& text) const {
  if (const std::optional<TokenId> id = added_id(text)) return id;
  const auto found = std::ranges::find(spellings, text);
  return found == spellings.end() || text.empty() ? std::nullopt
                                                  : std::optional(static_cast<TokenId>(found - spellings.begin()));
}

std::optional<std::size_t> Tokenizer::find_cut(std::string_view text, std::size_t from) const {
  const std::size_t longest = std::max(added[0].longest(), added[1].longest());
  const auto is_in_added_token = [&](std::size_t place) {
    for (std::size_t start = place - std::min(place, longest); start < place; ++start) {
      if (start + std::max(added[0].length_at(text.substr(start)), added[1].length_at(text.substr(start))) > place)
        return true;
    }
    return false;
  };
  for (std::optional<Range> match;
       boundary && (match = boundary->find(text, from)) && match->begin + longest < text.size(); from = match->end) {
    if (!is_in_added_token(match->begin)) return match->begin;
  }
  return {};
}

std::vector<TokenId> Encoder::encode(std::string_view text) {
  split_added(text, 0);
  return std::exchange(ids_, {});
}

void Encoder::split_added(std::string_view text, std::size_t level) {
  if (level == tokenizer_.added.size()) return split_words(text, 0);
  const AddedTokens& added = tokenizer_.added[level];
  for (std::size_t at = 0; added.longest() > 0 && at < text.size();) {
    const std::size_t length = added.length_at(text.substr(at));
    if (length == 0) {
      ++at;
      continue;
    }
    split_added(text.substr(0, at), level + 1);
    ids_.push_back(added.ids().at(std::string(text.substr(at, length))));
    text.remove_prefix(std::exchange(at, 0) + length);
  }
  split_added(text, level + 1);
}

void Encoder::split_words(std::string_view text, std::size_t level) {
  if (level == tokenizer_.word_patterns.size()) return add_word(text);
  tokenizer_.word_patterns[level].split(text, [&](std::string_view piece) { split_words(piece, level + 1); });
}

void Encoder::add_word(std::string_view word) {
  constexpr std::size_t kMaxKnownWords = 100'000;
  constexpr std::size_t kMaxKnownBytes = 64;
  const std::string key(word);
  auto known = known_words_.find(key);
  if (known == known_words_.end()) known = known_words_.emplace(key, encode_word(key)).first;
  ids_.insert(ids_.end(), known->second.begin(), known->second.end());
  if (word.size() > kMaxKnownBytes || known_words_.size() > kMaxKnownWords) known_words_.erase(known);
}

std::vector<TokenId> Encoder::encode_word(const std::string& word) const {
  if (const auto whole = tokenizer_.whole_words.find(word); whole != tokenizer_.whole_words.end())
    return {whole->second};
  std::vector<TokenId> ids;
  ids.reserve(word.size());
  for (const char byte : word) {
    if (const std::optional<TokenId> id = tokenizer_.byte_ids[static_cast<unsigned char>(byte)]) ids.push_back(*id);
  }
  if (!tokenizer_.merges.empty()) tokenizer_.merges.apply(ids);
  return ids;
}

}  // namespace lockstep

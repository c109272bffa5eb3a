#include "data/text/tokenizer.hpp"

#include <utility>

namespace lockstep {

std::vector<TokenId> Encoder::encode(std::string_view text) {
  split_added(text, 0);
  return std::exchange(ids_, {});
}

void Encoder::split_added(std::string_view text, std::size_t level) {
  if (level == tokenizer_.added_patterns.size()) return split_words(text, 0);
  tokenizer_.added_patterns[level].split(text, [&](std::string_view piece, bool is_token) {
    is_token ? ids_.push_back(tokenizer_.added_tokens.at(std::string(piece))) : split_added(piece, level + 1);
  });
}

void Encoder::split_words(std::string_view text, std::size_t level) {
  if (level == tokenizer_.word_patterns.size()) return add_word(text);
  tokenizer_.word_patterns[level].split(text, [&](std::string_view piece, bool) { split_words(piece, level + 1); });
}

void Encoder::add_word(std::string_view word) {
  constexpr std::size_t kMostKnownWords = 100'000;
  constexpr std::size_t kMostKnownBytes = 64;
  const std::string key(word);
  auto known = known_words_.find(key);
  if (known == known_words_.end()) known = known_words_.emplace(key, encode_word(key)).first;
  ids_.insert(ids_.end(), known->second.begin(), known->second.end());
  if (word.size() > kMostKnownBytes || known_words_.size() > kMostKnownWords) known_words_.erase(known);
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

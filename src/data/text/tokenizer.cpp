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
  return added_ids.contains(text) ? std::optional(added_ids.at(text)) : std::nullopt;
}

std::optional<TokenId> Tokenizer::id_of(const std::string& text) const {
  if (const std::optional<TokenId> id = added_id(text)) return id;
  const auto found = std::ranges::find(spellings, text);
  return found == spellings.end() || text.empty() ? std::nullopt
                                                  : std::optional(static_cast<TokenId>(found - spellings.begin()));
}

// A cut must not touch an added token, after which SentencePiece's prefix may come.
std::optional<std::size_t> Tokenizer::find_cut(std::string_view text, std::size_t from) const {
  const std::size_t longest = std::max(raw_added.longest(), normalized_added.longest());
  const auto touches_added_token = [&](std::size_t place) {
    for (std::size_t start = place - std::min(place, longest); start < place; ++start) {
      const std::string_view rest = text.substr(start);
      if (start + std::max(raw_added.length_at(rest), normalized_added.length_at(rest)) >= place) return true;
    }
    return false;
  };
  for (std::optional<Range> match;
       boundary && (match = boundary->find(text, from)) && match->begin + longest < text.size(); from = match->end) {
    if (!touches_added_token(match->begin)) return match->begin;
  }
  return {};
}

}  // namespace lockstep

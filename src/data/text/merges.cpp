#include "data/text/merges.hpp"

#include <functional>
#include <numeric>
#include <queue>

namespace lockstep {

// The word is a linked list, in which a token that has been merged away leaves a gap.
void Merges::apply(std::vector<TokenId>& word) const {
  constexpr TokenId kGap = -1;
  const std::size_t size = word.size();
  std::vector<std::size_t> next(size);
  std::vector<std::size_t> previous(size);
  std::iota(next.begin(), next.end(), 1);
  std::iota(previous.begin(), previous.end(), ~std::size_t{0});
  const auto rule_at = [&](std::size_t left) {
    return left < size && next[left] < size ? rules_.find(key_of(word[left], word[next[left]])) : rules_.end();
  };

  using Candidate = std::pair<std::uint32_t, std::size_t>;  // A rank, and a place.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::size_t left) {
    if (const auto rule = rule_at(left); rule != rules_.end()) candidates.emplace(rule->second.rank, left);
  };
  for (std::size_t left = 0; left < size; ++left) consider(left);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const auto rule = rule_at(left);
    if (rule == rules_.end() || rule->second.rank != rank) continue;  // One of the pair has changed since.
    word[left] = rule->second.merged;
    word[next[left]] = kGap;
    next[left] = next[next[left]];
    if (next[left] < size) previous[next[left]] = left;
    consider(previous[left]);
    consider(left);
  }
  std::erase(word, kGap);
}

}  // namespace lockstep

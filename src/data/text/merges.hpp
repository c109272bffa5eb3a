#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace lockstep {

using TokenId = std::int32_t;
inline constexpr std::size_t kMaxVocabulary = 1 << 24;

/// The rules of byte-pair encoding.
class Merges {
 public:
  /// Each comes after those that were added before it.
  void add(TokenId left, TokenId right, TokenId merged) { rules_[key_of(left, right)] = {next_rank_++, merged}; }

  bool empty() const { return rules_.empty(); }

  /// Joins the neighbours with the first rule, leftmost first, until none has one. That takes n log n steps.
  void apply(std::vector<TokenId>& word) const;

 private:
  struct Rule {
    std::uint32_t rank;
    TokenId merged;
  };

  static std::uint64_t key_of(TokenId left, TokenId right) {
    return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
  }

  std::unordered_map<std::uint64_t, Rule> rules_;
  std::uint32_t next_rank_ = 0;
};

}  // namespace lockstep

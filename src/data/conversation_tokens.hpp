#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace lockstep {

struct FlaggedToken {
  std::uint32_t id : 31;
  std::uint32_t is_trained : 1;  ///< The loss counts how well the tokens before it predict it.
};

inline FlaggedToken flagged_token(std::int32_t id, bool is_trained) {
  return {static_cast<std::uint32_t>(id) & 0x7fff'ffffU, is_trained ? 1U : 0U};
}

inline std::size_t count_trained(std::span<const FlaggedToken> tokens) {
  return std::ranges::count_if(tokens, [](FlaggedToken token) { return token.is_trained != 0; });
}

/// A conversation as the model sees it: one sequence, or several where the template rewrites earlier turns.
struct ConversationTokens {
  const FlaggedToken* all = nullptr;      ///< Of the whole data set.
  std::span<const std::uint64_t> bounds;  ///< In `all`: where each sequence starts, and where the last one ends.

  std::size_t sequences() const { return bounds.size() - 1; }
  std::span<const FlaggedToken> sequence(std::size_t index) const {
    return {all + bounds[index], all + bounds[index + 1]};
  }
  std::span<const FlaggedToken> tokens() const { return {all + bounds.front(), all + bounds.back()}; }
};

}  // namespace lockstep

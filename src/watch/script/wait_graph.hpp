#pragma once

#include <map>
#include <optional>

#include "watch/script/script_state.hpp"

namespace lockstep {

/// A rank is held up once it has waited for this long.
inline constexpr double kSecondsToBeHeldUp = 0.5;

/// For how long it has been held up, or was until its framework gave up. 0 if it is not.
double seconds_held_up(const ScriptRank& rank);
std::vector<int> held_up_ranks(ScriptRanks ranks);

/// The collective at which the ranks' ledgers first differ, as a wait in it.
std::optional<ScriptWait> find_difference(ScriptRanks ranks);

/// Those whose entry for that collective is not the commonest.
std::vector<int> odd_ranks_in(ScriptRanks ranks, const ScriptWait& collective);

/// Who waits for whom. Ranks in the same wait are one node, so that a large job stays cheap.
class WaitGraph {
 public:
  explicit WaitGraph(ScriptRanks ranks);

  const std::vector<int>& held_up() const { return held_up_; }

  /// Those who are awaited, and do not wait themselves.
  std::vector<int> roots() const;

  /// Those for whom a rank is sure to wait, and who will never come.
  std::vector<int> awaited_in_vain() const;

  /// The ranks that are sure to be blocked, and wait only for each other.
  std::vector<int> deadlocked() const;

  /// Whether some wait lacks no rank, and so should have ended.
  bool has_complete_wait() const;

  /// Those of `ranks` that are not in the commonest wait.
  std::vector<int> odd_among(const std::vector<int>& ranks) const;

 private:
  struct Node {
    std::vector<int> ranks;
    std::vector<int> awaited;
    bool differs = false;  ///< Its ranks and their peers have entered different collectives, so all wait for all.
  };

  bool has_entered(int rank, const ScriptWait& wait) const;

  ScriptRanks ranks_;
  std::vector<int> held_up_;
  std::map<ScriptWait, Node> nodes_;
};

}  // namespace lockstep

#pragma once

// Who is at fault, as pure functions of the ranks' states. A rank's number is its place in the span.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "watch/rank_state.hpp"

namespace lockstep {

using RankStates = std::span<const RankState>;

template <class Predicate>
std::vector<int> ranks_where(RankStates states, Predicate holds) {
  std::vector<int> ranks;
  for (int rank = 0; const RankState& state : states) {
    if (holds(state)) ranks.push_back(rank);
    ++rank;
  }
  return ranks;
}

/// The collective that a rank enters when its work is done. One that is there alone has left early.
inline constexpr std::string_view kEndOfJob = "the end of the job";

enum class Cause {
  // These end the job at once.
  different_collectives,
  finished_early,
  exited,
  error,
  crash,
  killed,
  terminated,
  gone_before_joining,
  // These end it when they have lasted for the timeout.
  never_joined,
  silent,
  stalled,
  cut_off,      ///< One host lives, but its links to the others are broken.
  broken_link,  ///< Between two hosts, of which neither is more to blame.
  frozen_launcher,
  network,
  unnamed,  ///< Somebody is missing, and there is no way to ask who.
};

struct Verdict {
  Cause cause = Cause::error;
  FailureKind kind = FailureKind::internal;
  std::vector<int> culprits;     ///< Ascending.
  double seconds = 0;            ///< How long it has lasted, for a cause that takes time.
  int witness = 0;               ///< A rank that answered, and whose state shows the cause best.
  std::uint64_t collective = 0;  ///< Where the ranks parted, for `different_collectives` and `finished_early`.
  std::vector<int>
      behind;  ///< For `network`: who is left in a collective that others got through. They are not to blame.

  bool takes_time() const { return cause >= Cause::never_joined; }
};

/// What has ended the job, or else what has held it up for `min_seconds` or more. One rank at least has answered.
std::optional<Verdict> judge(RankStates states, double min_seconds);

/// By the pings between hosts.
std::optional<Verdict> find_broken_link(RankStates states);

/// Whether a later inquiry would add nothing to a verdict that takes no time: no rank is still on its way to it.
bool is_conclusive(RankStates states, const Verdict& verdict);

/// How long ago each rank was last known to live; nothing for one that no rank that answered has ever heard.
std::vector<std::optional<double>> last_heard(RankStates states);

}  // namespace lockstep

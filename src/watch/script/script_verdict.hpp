#pragma once

// Who is at fault among PyTorch scripts, from who waits for whom. A job that could still finish is only warned of.

#include "watch/verdict.hpp"

namespace lockstep {

/// A rank is held up once it has waited for this long. Its ledger has been read by then.
inline constexpr double kSecondsToBeHeldUp = 0.5;

/// As `judge`. A silence counts from `least_silence_seconds`.
std::optional<Verdict> judge_scripts(RankStates states, double least_silence_seconds);

/// Scripts hold no roll call. So until they have met, a rank that nobody has heard is missing.
void mark_missing(std::span<RankState> states);

/// The collective at which the ranks' ledgers first differ, as a wait in it.
std::optional<ScriptWait> find_difference(RankStates states);

std::vector<int> held_up_ranks(RankStates states);

inline const ScriptState& script_of(RankStates states, int rank) { return states[rank].answer->script.value(); }

}  // namespace lockstep

#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// A run of a flat buffer, and where this rank keeps its values.
struct HeldRun {
  Range range;
  float* values = nullptr;
  std::size_t stride = 1;  ///< Only the host's values may lie apart.

  /// `part` lies within the range.
  HeldRun within(Range part) const { return {part, values + (part.begin - range.begin) * stride, stride}; }
  std::span<float> span() const { return {values, range.size()}; }
};

/// What ascending `runs` hold of `wanted`, counted from its start.
inline std::vector<HeldRun> held_of(std::span<const HeldRun> runs, Range wanted) {
  std::vector<HeldRun> held;
  for (auto run = std::ranges::upper_bound(runs, wanted.begin, {}, [](const HeldRun& one) { return one.range.end; });
       run != runs.end() && run->range.begin < wanted.end; ++run) {
    const Range shared = overlap(run->range, wanted);
    if (shared.empty()) continue;
    held.push_back({{shared.begin - wanted.begin, shared.end - wanted.begin}, run->within(shared).values, run->stride});
  }
  return held;
}

/// A run of the weights that this rank updates, with their gradients, summed over all ranks.
struct OwnedRun {
  Range range;
  float* weights = nullptr;
  const float* gradients = nullptr;
};

/// What one part of a run contributes to its checkpoints: a value for each weight.
struct NamedState {
  std::string name;
  std::vector<HeldRun> held;  ///< Ascending. They are those of the weights that this rank updates.
  bool is_on_host = false;    ///< And not in the back end's memory.
};

}  // namespace lockstep

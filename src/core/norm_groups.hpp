#pragma once

#include <algorithm>
#include <cstddef>

#include "core/range.hpp"

namespace lockstep {

/// Cuts consecutive samples into the groups that batch norm treats together. A last group of one joins the one before.
/// A run of whole groups, taken alone, is cut into those same groups.
struct NormGroups {
  std::size_t size = 1;  ///< 1 for a model without batch norm, whose samples may be parted anywhere.

  std::size_t count(std::size_t samples) const { return size == 1 || samples < 2 ? samples : (samples - 2) / size + 1; }

  /// Which of `samples` a run of their groups holds.
  Range samples_in(Range groups, std::size_t samples) const {
    const auto start = [&](std::size_t group) { return group < count(samples) ? group * size : samples; };
    return {start(groups.begin), start(groups.end)};
  }

  /// The most samples that `groups` consecutive groups can hold, out of up to `samples`. The last may have one extra.
  std::size_t max_samples_in(std::size_t groups, std::size_t samples) const {
    return groups >= count(samples) ? samples : std::min(samples, groups * size + (size == 1 ? 0 : 1));
  }
};

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/host_device.hpp"

namespace lockstep::op {

/// How the rows fall into sequences.
struct Sequences {
  std::size_t length = 1;
  std::size_t first_position = 0;  ///< Above 0 only for one sequence that continues from a KV cache.

  // If these are given, `count` sequences of up to `length` rows lie end to end. They are in the back end's memory, so
  // that its commands do not depend on the lengths. Only a back end with a `Preferences::length_multiple` gets them.
  std::size_t count = 0;
  const std::int32_t* starts = nullptr;  ///< The first row of each sequence, and then the end of the last.
  const std::int32_t* places = nullptr;  ///< Each row's in [count x length], or -1 for padding.

  LOCKSTEP_HOST_DEVICE std::size_t position(std::size_t row) const {
    if (places == nullptr) return first_position + row % length;
    return places[row] < 0 ? 0 : static_cast<std::size_t>(places[row]) % length;
  }
};

/// The first position that a query attends to, in a sliding `window` that includes its own. A window of 0 has no limit.
LOCKSTEP_HOST_DEVICE std::size_t first_in_window(std::size_t position, std::size_t window) {
  return window == 0 || position < window ? 0 : position + 1 - window;
}

/// Which row of a table each token takes: that of its id, or with null `ids`, that of its position. It must have one.
struct Lookup {
  static constexpr std::size_t kNoEntry = ~std::size_t{0};

  const std::int32_t* ids = nullptr;
  Sequences sequences;
  /// Unless this is null, the table has rows only for these ids, which ascend. Other tokens then have `kNoEntry`.
  const std::int32_t* listed = nullptr;
  std::size_t listed_count = 0;

  LOCKSTEP_HOST_DEVICE std::size_t entry(std::size_t row) const {
    if (ids == nullptr) return sequences.position(row);
    if (listed == nullptr) return static_cast<std::size_t>(ids[row]);
    std::size_t first = 0;
    for (std::size_t count = listed_count; count > 1; count -= count / 2) {
      if (listed[first + count / 2] <= ids[row]) first += count / 2;
    }
    return listed[first] == ids[row] ? first : kNoEntry;
  }
};

}  // namespace lockstep::op

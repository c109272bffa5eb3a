#pragma once

// How a kernel's items are shared among a GPU's threads.

#include <cstddef>

#include "kernels/host_device.hpp"

namespace lockstep {

inline constexpr unsigned kWarpLanes = 32;
inline constexpr unsigned kBlockThreads = 256;
inline constexpr unsigned kMaxBlocks = 8192;  ///< Enough to fill any GPU. Beyond it, threads take several items.

/// A kernel derives from one of these, and is called as `kernel(item)` or `kernel(group, item)`. The group is the
/// threads that share the item, and also moves their packs. All its lanes make these calls together:
///   each(count, action)                 calls `action` once for each place, on one lane or another
///   fold(count, start, combine, term)   combines all places' terms in a fixed order, and gives every lane the result
/// A place falls to the same lane in every call, so a lane may read back what it wrote. A block also has `lane`,
/// `sync()`, and `shared()`, which is `kSharedFloats` long.
struct ThreadPerItem {
  static constexpr unsigned kLanes = 1;
};
struct WarpPerItem {
  static constexpr unsigned kLanes = kWarpLanes;
};
struct BlockPerItem {
  static constexpr unsigned kLanes = kBlockThreads;
};

inline constexpr unsigned kSharedFloats = 16 * (kBlockThreads + 2);

/// 0 if there is nothing to launch.
constexpr unsigned block_count(std::size_t items, unsigned lanes) {
  const std::size_t blocks = (items * lanes + kBlockThreads - 1) / kBlockThreads;
  return blocks < kMaxBlocks ? static_cast<unsigned>(blocks) : kMaxBlocks;
}

template <class Group, class Term>
LOCKSTEP_HOST_DEVICE float group_sum(const Group& group, std::size_t count, const Term& term) {
  const auto add = [](float left, float right) { return left + right; };
  return group.fold(count, 0.0F, add, term);
}

}  // namespace lockstep

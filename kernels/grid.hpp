#pragma once

// How a kernel's items are shared among a GPU's threads.

#include <cstddef>

#include "kernels/host_device.hpp"

namespace lockstep {

inline constexpr unsigned kWarpLanes = 32;
inline constexpr unsigned kBlockThreads = 256;
inline constexpr unsigned kMaxBlocks = 8192;  ///< Enough to fill any GPU. Beyond it, threads take several items.

/// A kernel derives from one of these. It is called as `kernel(item)`, or by a whole warp as `kernel(warp, item)`.
struct ThreadPerItem {
  static constexpr unsigned kLanes = 1;
};
struct WarpPerItem {
  static constexpr unsigned kLanes = kWarpLanes;
};

/// 0 if there is nothing to launch.
constexpr unsigned block_count(std::size_t items, unsigned lanes) {
  const std::size_t blocks = (items * lanes + kBlockThreads - 1) / kBlockThreads;
  return blocks < kMaxBlocks ? static_cast<unsigned>(blocks) : kMaxBlocks;
}

struct ThreadPlace {
  unsigned blocks;
  unsigned block;
  unsigned thread;
};

/// All that one thread does. The lanes of a warp that shares items get the same ones, so they never part.
template <class Kernel, class Warp>
LOCKSTEP_HOST_DEVICE void run_thread(const Kernel& kernel, std::size_t items, ThreadPlace place,
                                     [[maybe_unused]] const Warp& warp) {
  const std::size_t stride = std::size_t{place.blocks} * (kBlockThreads / Kernel::kLanes);
  const std::size_t first = (std::size_t{place.block} * kBlockThreads + place.thread) / Kernel::kLanes;
  for (std::size_t item = first; item < items; item += stride) {
    if constexpr (Kernel::kLanes == 1) {
      kernel(item);
    } else {
      kernel(warp, item);
    }
  }
}

/// One lane's share of a warp's loop over `count` places.
template <class Action>
LOCKSTEP_HOST_DEVICE void for_lane(unsigned lane, std::size_t count, const Action& action) {
  for (std::size_t at = lane; at < count; at += kWarpLanes) action(at);
}

template <class Warp, class Term>
LOCKSTEP_HOST_DEVICE float warp_sum(const Warp& warp, std::size_t count, const Term& term) {
  const auto add = [](float left, float right) { return left + right; };
  return warp.fold(count, 0.0F, add, term);
}

}  // namespace lockstep

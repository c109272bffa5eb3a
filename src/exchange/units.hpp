#pragma once

#include <optional>
#include <vector>

#include "comm/collective.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// What full sharding gathers at once: the parameters of a block, or of a layer outside the blocks. They lie end to end
/// in a slot, the frozen ones last. Sizes are in floats, whatever the storage.
struct Unit {
  std::size_t trainable_floats = 0;
  std::size_t floats = 0;
  std::size_t slot = 0;
  bool is_tied = false;  ///< A later unit's layer uses it too, so it has a slot of its own.
};

/// A network's units, in the order of forward. Those that are not tied take turns in two slots, so that one can arrive
/// while the other is in use, and each parameter always has the same address.
struct Units {
  struct Member {
    std::size_t unit = 0;
    Range floats;  ///< Within the unit, with padding.
  };

  /// Where a slot lies among all slots' weights, and among their gradients.
  struct Slot {
    Range weights;
    Range gradients;
  };

  explicit Units(const Network& network);

  /// All but sparse tensors, of which a step touches too little to gather them.
  static bool would_hold(const Network& network, const Parameter& parameter);

  std::vector<Unit> list;
  std::vector<Slot> slots;
  std::vector<std::size_t> of_node;
  std::vector<std::optional<Member>> members;  ///< For each parameter.
};

/// What this rank keeps of the units, which are cut into the transport's messages.
struct UnitShards {
  struct Bucket {
    Range floats;                  ///< Within the unit.
    Range own;                     ///< Within the unit.
    std::size_t shard_offset = 0;  ///< Of `own`, in this rank's memory.
    bool is_trainable = false;
  };

  UnitShards(const Units& units, const Collective& collective);

  std::vector<std::vector<Bucket>> buckets;  ///< Of each unit.
  std::size_t trainable_floats = 0;          ///< They come first, so that the gradients' shard has the same offsets.
  std::size_t floats = 0;
};

}  // namespace lockstep

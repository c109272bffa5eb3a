#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/memory.hpp"
#include "core/range.hpp"
#include "core/request.hpp"

namespace lockstep {

/// What a transport adds to a `Collective` so that each rank can work on its own part of a buffer alone.
/// Its calls are in order with the collective's, and are awaited through it.
class Sharding {
 public:
  struct Buffers {
    Buffer addends;   ///< This rank's own, for `reduce_scatter`.
    Buffer gathered;  ///< For `all_gather`. The ranks of a host may have one copy between them.
  };

  virtual ~Sharding() = default;

  /// Two zeroed buffers of `bytes` each; or nothing, on all ranks, if a host has no room or they are too small to be
  /// worth it.
  virtual std::optional<Buffers> allocate_sharded(std::size_t bytes) = 0;

  /// How many floats make one of the calls below worth its cost, and the most that it takes.
  virtual std::size_t min_floats() const = 0;
  virtual std::size_t max_floats() const = 0;

  /// Which floats of a call's `run` are this rank's.
  virtual Range own_part(Range run) const = 0;

  /// Leaves the sum over all ranks in this rank's part of `addends`, and anything in the rest. Other ranks may read
  /// `addends` until a later all-reduce has finished.
  virtual Request reduce_scatter(std::span<float> addends, std::string_view label) = 0;

  /// Hands each rank's part of `gathered` to all. A rank writes only its own part, and only after an all-reduce that
  /// followed everyone's last read.
  virtual Request all_gather(std::span<float> gathered, std::string_view label) = 0;
};

}  // namespace lockstep

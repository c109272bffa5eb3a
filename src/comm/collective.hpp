#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "comm/reduction.hpp"
#include "core/memory.hpp"
#include "core/request.hpp"

namespace lockstep {

class Sharding;

inline Reduction sum_in_place(std::span<float> values) { return {values.data(), values.data(), values.size()}; }

/// Moves buffers between ranks. All ranks make the same calls in the same order, with labels that reports quote.
///
/// A call starts after the back end's earlier work and the collective's earlier calls, and may finish later.
class Collective {
 public:
  virtual ~Collective() = default;

  /// For people: "MPI".
  virtual std::string description() const = 0;

  /// Zeroed memory of the back end's kind, placed where this transport is fastest. `bytes` must match across ranks.
  /// Free it before the collective, in the same order on all ranks.
  virtual Buffer allocate(std::size_t bytes) = 0;

  /// Every rank gets the same bits.
  virtual Request all_reduce(const Reduction& reduction, std::string_view label) = 0;

  /// A sum in place, of memory from `allocate`, that the caller has no need of yet. It runs beside the caller's
  /// work, if the transport can do that. Asking whether it has `finished` may help it along.
  virtual Request start_sum(std::span<float> values, std::string_view label) {
    return all_reduce(sum_in_place(values), label);
  }

  /// Makes the back end's later work see the result of `request` and of all calls before it. The host may not wait.
  virtual void await(Request request) = 0;

  /// Whether a call runs beside the back end's later work, so that it pays to make it early.
  virtual bool overlaps() const { return false; }

  /// Null if this transport has only the all-reduce.
  virtual Sharding* sharding() { return nullptr; }
};

}  // namespace lockstep

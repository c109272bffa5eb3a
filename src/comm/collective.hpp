#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "comm/reduction.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"
#include "core/request.hpp"

namespace lockstep {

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

  /// For a benchmark: that many all-reduces in a row, with no other work between them. The result is the last one's.
  virtual Request repeat_all_reduce(const Reduction& reduction, std::uint64_t times, std::string_view label) {
    for (std::uint64_t i = 1; i < times; ++i) await(all_reduce(reduction, label));
    return all_reduce(reduction, label);
  }

  /// A sum in place, of memory from `allocate`, that the caller has no need of yet. It runs beside the caller's
  /// work, if the transport can do that. Asking whether it has `finished` may help it along.
  virtual Request start_sum(std::span<float> values, std::string_view label) {
    return all_reduce(sum_in_place(values), label);
  }

  /// Makes the back end's later work see the result of `request` and of all calls before it. The host may not wait.
  virtual void await(Request request) = 0;

  /// Whether a call runs beside the back end's later work, so that it pays to make it early.
  virtual bool overlaps() const { return false; }

  // The rest lets each rank work on its own part of a buffer.

  struct ShardedBuffers {
    Buffer addends;   ///< This rank's own, for `reduce_scatter`.
    Buffer gathered;  ///< For `all_gather`.
  };

  /// Whether sharding a model of that many bytes makes a step faster. All ranks ask, and get the same answer.
  virtual bool gains_from_sharding(std::size_t /*bytes*/) { return false; }

  /// Whether the ranks of a host have one `gathered` buffer between them.
  virtual bool shares_gathered() const { return false; }

  /// Zeroed. The calls below may come only after it.
  virtual ShardedBuffers allocate_sharded(std::size_t addend_bytes, std::size_t gathered_bytes) {
    return {allocate(addend_bytes), allocate(gathered_bytes)};
  }

  /// How many floats make one of the calls below worth its cost, and the most that it takes.
  virtual std::size_t min_floats() const = 0;
  virtual std::size_t max_floats() const = 0;

  /// Which floats of a call's `run` are this rank's.
  virtual Range own_part(Range run) const = 0;

  /// Leaves the sum over all ranks in this rank's part of `addends`, and anything in the rest. Other ranks may read
  /// `addends` until a later all-reduce or `end_reads` has finished.
  virtual Request reduce_scatter(std::span<float> addends, std::string_view label) = 0;

  /// Finishes after `latest`, once no rank reads the addends of earlier calls.
  virtual Request end_reads(Request latest) { return latest; }

  /// Hands each rank's part to all. It comes from `own`, which is safe while other ranks still read `gathered`. Or all
  /// ranks give null, and have written their parts in place, after an all-reduce that followed everyone's last read.
  virtual Request all_gather(std::span<float> gathered, const float* own, std::string_view label) = 0;
};

}  // namespace lockstep

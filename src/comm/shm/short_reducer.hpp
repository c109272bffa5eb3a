#pragma once

#include "comm/mpi_reducer.hpp"
#include "comm/shm/board.hpp"

namespace lockstep {

/// An all-reduce for messages so short that only the number of barriers counts. The addends go on the board. On one
/// host every rank adds them all; otherwise each host's first rank does, and reduces with the other hosts by MPI.
class ShortReducer {
 public:
  ShortReducer(Runtime& runtime, Board& board);

  std::size_t max_bytes() const { return max_bytes_; }

  /// Blocks.
  void all_reduce(const Reduction& reduction, std::uint64_t history);

 private:
  void barrier(std::uint64_t history);
  void add_notes(const Reduction& reduction) const;
  void reduce_between_hosts(const Reduction& reduction);

  Runtime& runtime_;
  Board& board_;
  bool one_host_;
  std::size_t max_bytes_;
  Communicator first_ranks_;  ///< Of all hosts.
  MpiReducer reducer_;
};

}  // namespace lockstep

#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "comm/shm/shared_memory.hpp"

namespace lockstep {

/// The barrier of a host's ranks. At each barrier every rank posts a note, and then may read all the notes.
///
/// A rank has two notes, used in turn. It rewrites one only after everybody has come to the barrier in between, and
/// so has finished reading it.
class Board {
 public:
  static constexpr std::size_t kNoteBytes = 64 << 10;
  static constexpr std::size_t bytes_for_each_rank() { return 2 * sizeof(Slot); }

  Board(Runtime& runtime, SharedMemory& memory);

  int local_rank() const { return local_rank_; }
  int local_ranks() const { return static_cast<int>(slots_.size()); }

  /// What the next `post` shows. It is aligned for any element.
  std::byte* draft() { return slot(local_rank_, barriers_ + 1).note; }

  /// Comes to the next barrier. `history` is that of the collective, which must be the same on all ranks.
  void post(std::uint64_t history);

  /// Whether all have come. What they wrote before posting is then visible.
  bool all_posted();

  const std::byte* note_of(int local_rank) const { return slot(local_rank, barriers_).note; }

 private:
  // A short note arrives in the cache line that announces it.
  struct alignas(kCacheLineBytes) Slot {
    std::atomic<std::uint64_t> barrier;
    std::uint64_t history;
    std::byte note[kNoteBytes];
  };

  Slot& slot(int local_rank, std::uint64_t barrier) const { return slots_[local_rank][barrier % 2]; }

  void let_mpi_progress() const;

  Runtime& runtime_;
  Buffer buffer_;
  int local_rank_;
  std::vector<Slot*> slots_;
  std::uint64_t barriers_ = 0;
  std::uint64_t history_ = 0;
  int seen_ = 0;  ///< How many ranks are known to have come.
};

}  // namespace lockstep

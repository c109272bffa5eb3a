#pragma once

#include <vector>

#include "comm/reduction.hpp"
#include "comm/shm/board.hpp"
#include "comm/shm/routes.hpp"

namespace lockstep {

struct Transfer {
  enum class Kind { all_reduce, reduce_scatter, all_gather };

  Kind kind = Kind::all_reduce;
  Reduction reduction;
  // Where the source and the target lie in shared memory. An all-gather has no use for them.
  Place source;
  Place target;
  std::uint64_t history = 0;
  const float* own_part = nullptr;  ///< Of an all-gather, unless it is in its place already.
};

/// Carries out one transfer at a time, in stages that never block: through shared memory within the host, and by
/// MPI's messages between hosts.
class TransferMachine {
 public:
  TransferMachine(Runtime& runtime, const SharedMemory& memory, Board& board, std::size_t max_bytes);

  const Routes& routes() const { return routes_; }

  void start(const Transfer& transfer);
  bool is_idle() const { return stage_ == Stage::idle; }

  /// Whether the other ranks have done what the next stage needs.
  bool can_advance();
  void advance(int threads);

 private:
  enum class Stage { idle, opening, scattering, gathering, closing };

  /// Where a rank's buffers lie. It posts this on the board as a transfer begins.
  struct Buffers {
    Place source;
    Place target;
  };

  std::byte* target() const { return static_cast<std::byte*>(transfer_.reduction.target); }
  Range bytes_of(std::size_t part) const { return routes_.bytes_of(part, transfer_.reduction.bytes()); }
  std::size_t count_in(Range bytes) const { return bytes.size() / size_of(transfer_.reduction.type); }

  void read_notes();
  void scatter(int threads);
  void finish_own_part(int threads);
  void place_own_part();
  void gather();
  void close(int threads);

  const std::byte* sum_on_host(Range bytes) const;
  void copy_to_host(Range bytes) const;
  void send(const std::byte* data, std::size_t bytes, int rank);
  void receive(std::byte* data, std::size_t bytes, int rank);

  const SharedMemory& memory_;
  Board& board_;
  Routes routes_;
  int ranks_;
  Communicator world_;
  Buffer inbox_;  ///< The agents' sums of this rank's part.

  Transfer transfer_;
  Stage stage_ = Stage::idle;
  std::vector<const std::byte*> other_sources_;  ///< Of the host's other ranks.
  std::vector<std::byte*> other_targets_;
  std::vector<MPI_Request> messages_;  ///< Empty between stages. A rank that fails leaves them to its exit.
};

}  // namespace lockstep

#include "comm/shm/board.hpp"

#include "cluster/echo_error.hpp"

namespace lockstep {

Board::Board(Runtime& runtime, SharedMemory& memory)
    : runtime_(runtime),
      buffer_(memory.allocate(bytes_for_each_rank(), SharedMemory::Copies::one_for_each_rank)),
      local_rank_(rank_in(runtime.host_world())) {
  for (int rank = 0; rank < size_of(runtime.host_world()); ++rank) {
    slots_.push_back(reinterpret_cast<Slot*>(memory.copy_of(buffer_, rank)));
  }
}

void Board::post(std::uint64_t history) {
  Slot& own = slot(local_rank_, ++barriers_);
  own.history = history_ = history;
  own.barrier.store(barriers_, std::memory_order_release);
  seen_ = 0;
}

bool Board::all_posted() {
  for (; seen_ < local_ranks(); ++seen_) {
    const Slot& other = slot(seen_, barriers_);
    if (other.barrier.load(std::memory_order_acquire) != barriers_) {
      let_mpi_progress();
      return false;
    }
    if (other.history != history_) throw EchoError(FailureKind::mismatch, "the ranks are in different collectives");
  }
  return true;
}

// MPI may still hold the last packet of a send that it has called complete, and moves it only inside its calls. The
// rank that is late here may be waiting, by way of another host, for just that packet.
void Board::let_mpi_progress() const {
  if (runtime_.layout().hosts.size() == 1) return;
  int found = 0;
  check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, runtime_.world(), &found, MPI_STATUS_IGNORE), "MPI_Iprobe");
}

}  // namespace lockstep

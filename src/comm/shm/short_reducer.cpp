#include "comm/shm/short_reducer.hpp"

#include <algorithm>
#include <cstring>

namespace lockstep {
namespace {

// Of all notes together. Past it, a second barrier costs less than every rank's reading them all.
constexpr std::size_t kMaxBytesOnOneHost = 4 << 10;
constexpr std::size_t kMinLimitBytes = 256;

}  // namespace

ShortReducer::ShortReducer(Runtime& runtime, Board& board)
    : runtime_(runtime),
      board_(board),
      one_host_(runtime.layout().hosts.size() == 1),
      max_bytes_(one_host_ ? std::max(kMinLimitBytes, kMaxBytesOnOneHost / runtime.size()) : Board::kNoteBytes),
      reducer_(runtime.activity()) {
  runtime.checked("connecting the hosts' first ranks", 0, [&] {
    MPI_Comm first_ranks = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(runtime.world(), board.local_rank() == 0 ? 0 : MPI_UNDEFINED, 0, &first_ranks),
              "MPI_Comm_split");
    if (first_ranks != MPI_COMM_NULL) first_ranks_ = Communicator(first_ranks);
  });
}

void ShortReducer::all_reduce(const Reduction& reduction, std::uint64_t history) {
  const std::size_t bytes = reduction.bytes();
  if (!one_host_ && board_.local_ranks() == 1) {
    reduce_between_hosts(reduction);
  } else {
    std::copy_n(static_cast<const std::byte*>(reduction.source), bytes, board_.draft());
    barrier(history);
    const bool adds = one_host_ || board_.local_rank() == 0;
    auto* const target = static_cast<std::byte*>(reduction.target);
    if (adds) add_notes(reduction);
    if (adds && !one_host_) {
      reduce_between_hosts({target, target, reduction.count, reduction.type, reduction.op});
      std::copy_n(target, bytes, board_.draft());
    }
    if (!one_host_) barrier(history);
    if (!adds) std::copy_n(board_.note_of(0), bytes, target);
  }
  complete_reduction(reduction.type, reduction.op, reduction.target, reduction.count, runtime_.size());
}

void ShortReducer::barrier(std::uint64_t history) {
  board_.post(history);
  runtime_.wait_until([&] { return board_.all_posted(); });
}

// In the same order on every rank, so that all get the same bits.
void ShortReducer::add_notes(const Reduction& reduction) const {
  const void* sum = board_.note_of(0);
  for (int rank = 1; rank < board_.local_ranks(); ++rank, sum = reduction.target) {
    combine(reduction.type, reduction.op, sum, board_.note_of(rank), reduction.target, reduction.count);
  }
  if (sum != reduction.target)
    std::copy_n(board_.note_of(0), reduction.bytes(), static_cast<std::byte*>(reduction.target));
}

void ShortReducer::reduce_between_hosts(const Reduction& reduction) {
  Reduction undivided = reduction;
  if (undivided.op == ReduceOp::avg) undivided.op = ReduceOp::sum;
  const WaitScope waiting(runtime_.activity());
  reducer_.all_reduce(undivided, first_ranks_.get());
}

}  // namespace lockstep

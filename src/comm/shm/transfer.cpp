#include "comm/shm/transfer.hpp"

#include <cstring>

namespace lockstep {
namespace {

// A block stays in the first cache while all ranks' addends are added to it, and while it is handed round.
constexpr std::size_t kBlockBytes = 8 << 10;
constexpr std::size_t kMinBytesForThreads = 128 << 10;

// Under Open MPI's eager limit on TCP. A longer message waits for the receiver's consent, which queues behind that
// rank's own data, and so the link would carry one direction at a time.
constexpr std::size_t kMessageBytes = 63 << 10;

template <class Body>
void for_each_block(Range bytes, int threads, const Body& body) {
  const auto run = [&](std::size_t begin) { body(Range{begin, std::min(begin + kBlockBytes, bytes.end)}); };
  if (threads == 1 || bytes.size() < kMinBytesForThreads) {
    for (std::size_t begin = bytes.begin; begin < bytes.end; begin += kBlockBytes) run(begin);
    return;
  }
#pragma omp parallel for schedule(static) num_threads(threads)
  for (std::size_t begin = bytes.begin; begin < bytes.end; begin += kBlockBytes) run(begin);
}

}  // namespace

TransferMachine::TransferMachine(Runtime& runtime, const SharedMemory& memory, Board& board, std::size_t max_bytes)
    : memory_(memory),
      board_(board),
      routes_(runtime.layout(), runtime.rank()),
      ranks_(runtime.size()),
      inbox_(allocate_host(routes_.agents().size() * routes_.bytes_of(0, max_bytes).size())) {
  runtime.checked("connecting the hosts", 0, [&] { world_ = duplicate(runtime.world()); });
}

void TransferMachine::start(const Transfer& transfer) {
  transfer_ = transfer;
  if (transfer.kind == Transfer::Kind::all_gather && transfer.own_part == nullptr) return gather();
  const Buffers own{transfer.source, transfer.target};
  std::memcpy(board_.draft(), &own, sizeof own);
  board_.post(transfer.history);
  stage_ = Stage::opening;
}

bool TransferMachine::can_advance() {
  if (stage_ == Stage::opening || stage_ == Stage::closing) return board_.all_posted();
  if (messages_.empty()) return true;
  int done = 0;
  check_mpi(MPI_Testall(static_cast<int>(messages_.size()), messages_.data(), &done, MPI_STATUSES_IGNORE),
            "MPI_Testall");
  if (done != 0) messages_.clear();
  return done != 0;
}

void TransferMachine::advance(int threads) {
  switch (stage_) {
    case Stage::opening:
      if (transfer_.kind == Transfer::Kind::all_gather) return place_own_part();
      read_notes();
      return routes_.agents().empty() ? finish_own_part(threads) : scatter(threads);
    case Stage::scattering:
      return finish_own_part(threads);
    case Stage::gathering:
      return close(threads);
    case Stage::closing:
    case Stage::idle:
      stage_ = Stage::idle;
  }
}

void TransferMachine::read_notes() {
  other_sources_.clear();
  other_targets_.clear();
  for (int step = 1; step < board_.local_ranks(); ++step) {
    Buffers theirs;
    std::memcpy(&theirs, board_.note_of((board_.local_rank() + step) % board_.local_ranks()), sizeof theirs);
    other_sources_.push_back(memory_.address_of(theirs.source));
    other_targets_.push_back(memory_.address_of(theirs.target));
  }
}

void TransferMachine::scatter(int threads) {
  const std::size_t own_bytes = bytes_of(routes_.own_part()).size();
  for (std::size_t i = 0; const int agent : routes_.agents()) {
    receive(inbox_.as<std::byte>().data() + own_bytes * i++, own_bytes, agent);
  }
  for (const Routes::Client& client : routes_.clients()) {
    const Range part = bytes_of(client.part);
    for_each_block(part, threads, [&](Range block) { sum_on_host(block); });
    const void* const sums = other_sources_.empty() ? transfer_.reduction.source : target();
    send(static_cast<const std::byte*>(sums) + part.begin, part.size(), client.rank);
  }
  stage_ = Stage::scattering;
}

void TransferMachine::finish_own_part(int threads) {
  const Reduction& reduction = transfer_.reduction;
  const bool for_all = transfer_.kind == Transfer::Kind::all_reduce;
  const Range own = bytes_of(routes_.own_part());
  for_each_block(own, threads, [&](Range block) {
    const std::byte* sum = sum_on_host(block);
    std::byte* const total = target() + block.begin;
    for (std::size_t i = 0; i < routes_.agents().size(); ++i, sum = total) {
      const std::byte* const addend = &inbox_.as<std::byte>()[own.size() * i + block.begin - own.begin];
      combine(reduction.type, reduction.op, sum, addend, total, count_in(block));
    }
    if (sum != total) std::memcpy(total, sum, block.size());
    complete_reduction(reduction.type, reduction.op, total, count_in(block), ranks_);
    if (for_all) copy_to_host(block);
  });
  if (for_all) return gather();
  stage_ = Stage::idle;
}

// The opening has shown that no rank of this host still reads what the target held.
void TransferMachine::place_own_part() {
  const Range own = bytes_of(routes_.own_part());
  std::memcpy(target() + own.begin, transfer_.own_part, own.size());
  gather();
}

void TransferMachine::gather() {
  for (const Routes::Client& client : routes_.clients()) {
    const Range part = bytes_of(client.part);
    receive(target() + part.begin, part.size(), client.rank);
  }
  const Range own = bytes_of(routes_.own_part());
  for (const int agent : routes_.agents()) send(target() + own.begin, own.size(), agent);
  stage_ = Stage::gathering;
}

void TransferMachine::close(int threads) {
  if (transfer_.kind == Transfer::Kind::all_reduce) {
    for (const Routes::Client& client : routes_.clients()) {
      for_each_block(bytes_of(client.part), threads, [&](Range block) { copy_to_host(block); });
    }
  }
  board_.post(transfer_.history);
  stage_ = Stage::closing;
}

// This rank's addend comes first, since the target may be its source. Returns where the sum is.
const std::byte* TransferMachine::sum_on_host(Range bytes) const {
  const Reduction& reduction = transfer_.reduction;
  const std::byte* sum = static_cast<const std::byte*>(reduction.source) + bytes.begin;
  for (const std::byte* const source : other_sources_) {
    combine(reduction.type, reduction.op, sum, source + bytes.begin, target() + bytes.begin, count_in(bytes));
    sum = target() + bytes.begin;
  }
  return sum;
}

// No other rank of this host touches these bytes of any buffer until the closing.
void TransferMachine::copy_to_host(Range bytes) const {
  for (std::byte* const other : other_targets_) std::memcpy(other + bytes.begin, target() + bytes.begin, bytes.size());
}

// Both ends go through the same stages, and MPI keeps the order of a pair's messages, so one tag serves all.
void TransferMachine::send(const std::byte* data, std::size_t bytes, int rank) {
  for (std::size_t done = 0; done < bytes; done += kMessageBytes) {
    const auto count = static_cast<int>(std::min(kMessageBytes, bytes - done));
    check_mpi(MPI_Isend(data + done, count, MPI_BYTE, rank, 0, world_.get(), &messages_.emplace_back()), "MPI_Isend");
  }
}

void TransferMachine::receive(std::byte* data, std::size_t bytes, int rank) {
  for (std::size_t done = 0; done < bytes; done += kMessageBytes) {
    const auto count = static_cast<int>(std::min(kMessageBytes, bytes - done));
    check_mpi(MPI_Irecv(data + done, count, MPI_BYTE, rank, 0, world_.get(), &messages_.emplace_back()), "MPI_Irecv");
  }
}

}  // namespace lockstep

#include "checkpoint/part_copies.hpp"

#include <algorithm>

#include "core/range.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kCopyPieceBytes = std::size_t{2} << 20;

}  // namespace

std::vector<int> keepers_of_copies(const RunFolder& folder) {
  const std::vector<std::vector<int>>& disks = folder.disks();
  std::vector<int> keepers;
  for (std::size_t disk = 0; disks.size() > 1 && disk < disks.size(); ++disk) {
    const std::vector<int>& next = disks[(disk + 1) % disks.size()];
    for (std::size_t place = 0; const std::size_t rank : disks[disk]) {
      keepers.resize(std::max(keepers.size(), rank + 1));
      keepers[rank] = next[place++ % next.size()];
    }
  }
  return keepers;
}

PartCopies::PartCopies(Job& job, RunFolder& folder, const std::string& checkpoint, std::vector<std::uint64_t> bytes)
    : runtime_(job.runtime()), keepers_(keepers_of_copies(folder)), bytes_(std::move(bytes)) {
  if (keepers_.empty()) return;
  runtime_.checked("setting up the copies of a checkpoint", 0, [&] { world_ = duplicate(runtime_.world()); });
  for (int rank = 0; rank < job.size(); ++rank) {
    if (keepers_[rank] != job.rank()) continue;
    sources_.push_back(rank);
    copies_.try_emplace(rank, folder, part_path(checkpoint, rank, job.size()), job);
  }
  inbox_ = allocate_host(sources_.size() * kCopyPieceBytes);
}

void PartCopies::add(std::span<const std::byte> bytes) {
  while (!keepers_.empty() && !bytes.empty()) {
    const std::span<const std::byte> fitting = bytes.first(std::min(bytes.size(), kCopyPieceBytes - outbox_.size()));
    outbox_.insert(outbox_.end(), fitting.begin(), fitting.end());
    bytes = bytes.subspan(fitting.size());
    if (outbox_.size() == kCopyPieceBytes) swap_pieces();
  }
}

std::map<int, StagedFile> PartCopies::finish() && {
  while (!keepers_.empty() && swapped_bytes_ < std::ranges::max(bytes_)) swap_pieces();
  return std::move(copies_);
}

// All ranks make as many calls as the longest part needs, with empty messages at the end of the others.
void PartCopies::swap_pieces() {
  const auto piece_from = [&](std::size_t source) {
    const Range piece = overlap({swapped_bytes_, swapped_bytes_ + kCopyPieceBytes}, {0, bytes_[sources_[source]]});
    return inbox_.as<std::byte>().subspan(source * kCopyPieceBytes, piece.size());
  };
  runtime_.blocking("copy of a checkpoint's part to another host", kCopyPieceBytes, [&] {
    std::vector<MPI_Request> requests(sources_.size() + 1);
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      check_mpi(MPI_Irecv(piece_from(i).data(), static_cast<int>(piece_from(i).size()), MPI_BYTE, sources_[i], 0,
                          world_.get(), &requests[i]),
                "MPI_Irecv");
    }
    check_mpi(MPI_Isend(outbox_.data(), static_cast<int>(outbox_.size()), MPI_BYTE, keepers_[runtime_.rank()], 0,
                        world_.get(), &requests.back()),
              "MPI_Isend");
    check_mpi(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE), "MPI_Waitall");
  });
  for (std::size_t i = 0; i < sources_.size(); ++i) copies_.at(sources_[i]).add(piece_from(i));
  outbox_.clear();
  swapped_bytes_ += kCopyPieceBytes;
}

}  // namespace lockstep

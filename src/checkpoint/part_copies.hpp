#pragma once

#include <map>
#include <vector>

#include "checkpoint/staged_file.hpp"
#include "cluster/runtime.hpp"

namespace lockstep {

/// For each rank, one on the next disk, which keeps a copy of its part. Empty if all share a disk.
std::vector<int> keepers_of_copies(const RunFolder& folder);

/// Sends this rank's part of a checkpoint to its keeper, and stages those that it keeps. All ranks use theirs together.
class PartCopies {
 public:
  /// `bytes` are those of each rank's part.
  PartCopies(Job& job, RunFolder& folder, const std::string& checkpoint, std::vector<std::uint64_t> bytes);

  void add(std::span<const std::byte> bytes);

  /// Returns the copies, by the number of their part, once all have arrived.
  std::map<int, StagedFile> finish() &&;

 private:
  void swap_pieces();

  Runtime& runtime_;
  std::vector<int> keepers_;
  std::vector<std::uint64_t> bytes_;
  Communicator world_;
  std::vector<int> sources_;
  std::map<int, StagedFile> copies_;  ///< For each source.
  std::vector<std::byte> outbox_;
  Buffer inbox_;
  std::uint64_t swapped_bytes_ = 0;  ///< Of any part that is so long.
};

}  // namespace lockstep

#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "checkpoint/folder_lock.hpp"
#include "core/atomic_file.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Where a run keeps what it makes: `--out`. Hosts need not share a disk. On each disk one rank writes, and each
/// gets a whole copy.
class RunFolder {
 public:
  /// All ranks make theirs together. Finds out now, not after training, whether the folder can be written.
  RunFolder(Job& job, std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  bool writes_here() const { return lock_ && lock_->is_held(); }

  /// Its commit fails if a later attempt has taken the folder over.
  AtomicFile create(std::string_view name) const { return AtomicFile(path_ / name, workplace_); }

  void write_result(const Result& result) const;
  bool holds_result_of_finished(std::uint64_t steps) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path workplace_;
  std::optional<FolderLock> lock_;
};

}  // namespace lockstep

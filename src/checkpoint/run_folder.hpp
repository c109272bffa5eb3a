#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "checkpoint/folder_lock.hpp"
#include "checkpoint/run_files.hpp"
#include "core/atomic_file.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Where a run keeps what it makes: `--out`. Hosts need not share a disk. On each disk one rank writes, and each
/// gets a whole copy of all but a sharded checkpoint's parts.
class RunFolder {
 public:
  /// All ranks make theirs together. Finds out now, not after training, whether the folder can be written.
  RunFolder(Job& job, std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  bool writes_here() const { return writes_here_; }

  /// The ranks of each separate disk.
  const std::vector<std::vector<int>>& disks() const { return disks_; }

  /// Whether this rank writes on a disk other than rank 0's, where the run's result is not looked for.
  bool writes_a_spare_copy() const { return writes_here_ && !shares_first_disk_; }

  /// For a file that cannot be written a second time. Any rank may call it.
  std::unique_ptr<AtomicFile> open(const std::filesystem::path& name);

  // The rest is for a rank that writes.

  /// Refuses a folder in which one of `names` is somebody else's file, or which has weights that would be lost.
  void require_own(const std::set<std::string>& names, bool resumes) const;

  /// Records that `names` are this run's, before any is written.
  void claim(std::set<std::string> names, bool resumes);

  /// Calls `fill`, which commits the file. That fails if a later attempt has taken the folder over. A folder that has
  /// been deleted is made again, and `fill` may then be called twice. Any thread may call this.
  void write(std::string_view name, const std::function<void(AtomicFile&&)>& fill);
  void write(std::string_view name, std::string_view text);

  /// Makes a folder that was deleted again. True if it did.
  bool restore();

  bool holds(std::string_view name) const;

  void write_result(const Result& result);
  void remove_result();

  std::uint64_t free_bytes() const;

 private:
  void write_owned_files() const;

  std::filesystem::path path_;
  std::filesystem::path workplace_;
  std::string job_name_;  ///< The same in all attempts of `lockstep run`.
  std::string owned_files_text_;
  std::optional<FolderLock> lock_;
  std::mutex restoring_;
  bool writes_here_ = false;
  bool shares_first_disk_ = false;
  std::vector<std::vector<int>> disks_;
};

}  // namespace lockstep

#pragma once

#include <filesystem>
#include <string>

#include "core/file_descriptor.hpp"

namespace lockstep {

/// Set by `lockstep run` to "WORD NUMBER". The word is the same in all its attempts, and the number grows.
inline constexpr const char* kAttemptVariable = "LOCKSTEP_ATTEMPT";

/// The rank that writes in a run's folder locks the first of these files. `lockstep run` locks the second, also between
/// its attempts. Each begins with the `run` of an `Attempt`.
inline constexpr const char* kLockName = ".lock";
inline constexpr const char* kSupervisorLockName = ".supervisor";

/// Whether a process holds the lock on a file.
bool is_locked(const std::filesystem::path& file);
std::string run_named_in(const std::filesystem::path& lock);

/// Which launch of which job this is.
struct Attempt {
  std::string run;
  unsigned number = 0;

  static Attempt first();

  /// The one that the supervisor named, or else the first of a new job.
  static Attempt of_this_process();

  /// Where this attempt writes files before it renames them. A later attempt removes it, and that is a fence: what a
  /// leftover rank has begun to write can then never be renamed into place.
  std::filesystem::path workplace_in(const std::filesystem::path& folder) const;

  bool was_last_to_take(const std::filesystem::path& folder) const;

  bool operator==(const Attempt&) const = default;
};

/// Names the process that has the folder. Ranks that get the same name share a disk.
std::string holder_of(const std::filesystem::path& folder);

/// The right to write in a run's folder. It ends with the process, however that ends.
class FolderLock {
 public:
  /// Makes the folder and this attempt's workplace. Refuses if another job has the folder, but takes it from an
  /// earlier attempt of the same job.
  FolderLock(const std::filesystem::path& folder, const Attempt& attempt, const std::string& host);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// False if another rank of this attempt has it, which shows that the two share a disk.
  bool is_held() const { return static_cast<bool>(file_); }

  /// Makes the folder or the workplace again if it was deleted, and not taken over. True if it did.
  bool restore();

 private:
  void take();

  std::filesystem::path folder_;
  Attempt attempt_;
  std::string host_;
  std::filesystem::path workplace_;
  FileDescriptor file_;
};

}  // namespace lockstep

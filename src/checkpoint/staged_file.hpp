#pragma once

#include <exception>
#include <memory>

#include "checkpoint/run_folder.hpp"
#include "core/hash.hpp"
#include "core/memory.hpp"

namespace lockstep {

/// A file of a checkpoint on its way to the disk. Only `commit` throws, so a rank whose disk fails still takes part
/// in gathering the checkpoint.
class StagedFile {
 public:
  /// With `snapshot_bytes`, which is the size without the checksum, it stays in memory until it is committed. Otherwise
  /// it is written aside at once, and only the kernel's cache hides a slow disk.
  StagedFile(RunFolder& folder, std::filesystem::path name, Monitor& monitor, std::size_t snapshot_bytes = 0);

  void add(std::span<const std::byte> bytes);

  /// Ends the file with its checksum, which it returns, and gives it its name. Any thread may call it.
  std::uint64_t commit(Monitor& monitor);

 private:
  RunFolder* folder_;
  std::filesystem::path name_;
  Monitor* monitor_;
  StreamingHash hash_;
  Buffer snapshot_;
  std::size_t added_ = 0;
  std::unique_ptr<AtomicFile> file_;
  std::exception_ptr failure_;
};

}  // namespace lockstep

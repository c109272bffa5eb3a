#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

#include "core/file_descriptor.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

/// A file that appears whole or not at all: it is written aside, synced and renamed. Failures are `storage` errors,
/// and leave an earlier file of that name as it was. A file that is replaced hands on its permissions.
class AtomicFile {
 public:
  /// It is written in `workplace`, on the same file system, or else beside `path`.
  explicit AtomicFile(std::filesystem::path path, const std::filesystem::path& workplace = {});

  const std::filesystem::path& path() const { return path_; }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Removes what was not committed.
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// For many bytes. It syncs as it goes, so that a slow disk shows progress and the commit is short.
  void write(std::span<const std::byte> bytes, Monitor& monitor);

  /// For a header that is known only at the end. No more may be written after it.
  void rewrite_start(std::string_view bytes);

  void commit();
  /// For many bytes that were not synced as they were written.
  void commit(Monitor& monitor);

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path aside_;
  FileDescriptor file_;
  std::size_t unsynced_bytes_ = 0;
};

}  // namespace lockstep

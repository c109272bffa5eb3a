#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/memory.hpp"
#include "core/range.hpp"
#include "core/read_scope.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

/// Bytes in memory of their own, or in a mapping of the file that holds them.
class StoredBytes {
 public:
  StoredBytes() = default;
  explicit StoredBytes(Buffer memory, std::size_t offset = 0) : memory_(std::move(memory)), offset_(offset) {}

  /// An open file's bytes from `offset` on. Nothing if the process is running out of mappings, which Linux limits.
  static std::optional<StoredBytes> map(const std::string& path, int descriptor, std::size_t offset);

  /// Of all files that the process has mapped now.
  static std::uint64_t mapped_bytes();

  /// Not aligned to anything.
  std::span<const std::byte> view() const { return memory_.as<const std::byte>().subspan(offset_); }
  bool mapped() const { return file_ != nullptr; }

  /// Runs `use`, which reads the view. Refuses afterwards if a mapped file has been written to or cut short.
  template <class Use>
  void read(const Use& use) const {
    if (!mapped()) return use();
    const ReadScope scope(file_->path, memory_.as<const std::byte>());
    use();
    require_unchanged(scope);
  }

  /// Takes those pages of a mapped file out of the resident set, until they are read again. `bytes` counts from the
  /// file's start, and begins on a page's boundary.
  void release(Range bytes) const;

  /// Leaves a mapped file's pages out of the resident set.
  std::uint64_t hash(std::uint64_t seed, Monitor& monitor) const;

 private:
  struct MappedFile {
    std::string path;
    struct stat status{};
    std::atomic<double> checked_at_seconds = 0;
    std::atomic<bool> is_lost = false;
  };

  void require_unchanged(const ReadScope& scope) const;

  Buffer memory_;
  std::size_t offset_ = 0;
  std::unique_ptr<MappedFile> file_;
};

}  // namespace lockstep

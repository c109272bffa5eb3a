#include "core/stored_bytes.hpp"

#include <sys/mman.h>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"

namespace lockstep {
namespace {

constexpr int kMaxMappedFiles = 30'000;  // About half of Linux's default vm.max_map_count.
std::atomic<int> mapped_files = 0;
std::atomic<std::uint64_t> bytes_of_mapped_files = 0;

// A file that has been renamed over, or deleted, keeps its old bytes in the mapping.
bool was_written_to(const std::string& path, const struct stat& then) {
  struct stat now{};
  if (stat(path.c_str(), &now) != 0 || now.st_dev != then.st_dev || now.st_ino != then.st_ino) return false;
  return now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != then.st_mtim.tv_nsec;
}

}  // namespace

std::optional<StoredBytes> StoredBytes::map(const std::string& path, int descriptor, std::size_t offset) {
  if (mapped_files >= kMaxMappedFiles) return {};
  auto file = std::make_unique<MappedFile>();
  file->path = path;
  if (fstat(descriptor, &file->status) != 0) refuse("cannot read {}: {}", path, errno_text());
  const auto size = static_cast<std::size_t>(file->status.st_size);
  void* const base = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (base == MAP_FAILED) refuse("cannot map {} into memory: {}", path, errno_text());
  ++mapped_files;
  bytes_of_mapped_files += size;
  const auto unmap = [size](std::byte* start) {
    munmap(start, size);
    --mapped_files;
    bytes_of_mapped_files -= size;
  };
  StoredBytes bytes(Buffer(base, size, unmap), std::min(offset, size));
  bytes.file_ = std::move(file);
  return bytes;
}

std::uint64_t StoredBytes::mapped_bytes() { return bytes_of_mapped_files; }

// A look at the file would cost more than reading a row does, so it comes at most once a millisecond.
void StoredBytes::require_unchanged(const ReadScope& scope) const {
  constexpr double kSecondsBetweenLooks = 1e-3;
  if (const double now = now_seconds(); now - file_->checked_at_seconds >= kSecondsBetweenLooks) {
    file_->checked_at_seconds = now;
    if (was_written_to(file_->path, file_->status)) file_->is_lost = true;
  }
  if (scope.has_lost_pages()) file_->is_lost = true;
  if (!file_->is_lost) return;
  refuse(
      "{} was changed while the job was reading it, or its disk has failed; put it back as it was to resume, and write "
      "new data under another name",
      file_->path);
}

// Only advice. It counts from the mapping's start, which is on a page's boundary.
void StoredBytes::release(Range bytes) const {
  if (mapped()) madvise(&memory_.as<std::byte>()[bytes.begin], bytes.size(), MADV_DONTNEED);
}

std::uint64_t StoredBytes::hash(std::uint64_t seed, Monitor& monitor) const {
  for_each_run(view().size(), kHashPieceBytes, [&](Range piece) {
    read([&] { seed = hash_in_pieces(slice(view(), piece), seed, monitor); });
    release(piece);
  });
  return seed;
}

}  // namespace lockstep

#include "core/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "core/error.hpp"
#include "core/range.hpp"

namespace lockstep {

// The name aside is random, since processes on hosts that share a disk may have the same id.
AtomicFile::AtomicFile(std::filesystem::path path, const std::filesystem::path& workplace)
    : path_(std::move(path)),
      aside_(fmt::format("{}.{:08x}.partial", (workplace.empty() ? path_ : workplace / path_.filename()).string(),
                         std::random_device()())),
      file_(open(aside_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_) fail();
  // A file that only its owner could read stays so. Some file systems have no modes or groups to set.
  if (struct stat earlier{}; stat(path_.c_str(), &earlier) == 0 && S_ISREG(earlier.st_mode)) {
    const bool has_its_group = fchown(file_.get(), static_cast<uid_t>(-1), earlier.st_gid) == 0;
    static_cast<void>(fchmod(file_.get(), earlier.st_mode & (has_its_group ? ACCESSPERMS : S_IRWXU | S_IRWXO)));
  }
}

AtomicFile::~AtomicFile() {
  if (!aside_.empty()) unlink(aside_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!file_.write_all({reinterpret_cast<const char*>(bytes.data()), bytes.size()})) fail();
}

void AtomicFile::write(std::span<const std::byte> bytes, Monitor& monitor) {
  constexpr std::size_t kPieceBytes = std::size_t{8} << 20;
  for_each_run(bytes.size(), kPieceBytes, [&](Range piece) {
    if (unsynced_bytes_ >= kPieceBytes && fdatasync(file_.get()) != 0) fail();
    unsynced_bytes_ = (unsynced_bytes_ >= kPieceBytes ? 0 : unsynced_bytes_) + piece.size();
    write(slice(bytes, piece));
    monitor.progress();
  });
}

void AtomicFile::rewrite_start(std::string_view bytes) {
  if (lseek(file_.get(), 0, SEEK_SET) != 0) fail();
  write(bytes);
}

void AtomicFile::commit() {
  if (fsync(file_.get()) != 0 || close(file_.release()) != 0 || std::rename(aside_.c_str(), path_.c_str()) != 0) fail();
  aside_.clear();

  // The new name outlives a power cut only once its folder is synced. EINVAL: this file system cannot do that.
  const std::filesystem::path parent = path_.has_parent_path() ? path_.parent_path() : ".";
  const FileDescriptor folder(open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder || (fsync(folder.get()) != 0 && errno != EINVAL)) fail();
}

// This only shows progress, so a file system that lacks the call loses nothing. A failed write is reported just once.
void AtomicFile::commit(Monitor& monitor) {
  constexpr std::size_t kPieceBytes = std::size_t{32} << 20;
  for_each_run(std::max<off_t>(lseek(file_.get(), 0, SEEK_CUR), 0), kPieceBytes, [&](Range piece) {
    constexpr unsigned kFlags = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (sync_file_range(file_.get(), static_cast<off_t>(piece.begin), static_cast<off_t>(piece.size()), kFlags) != 0 &&
        errno != ENOSYS && errno != EINVAL)
      fail();
    monitor.progress();
  });
  commit();
}

void AtomicFile::fail() const {
  const std::string cause = errno_text();
  throw_error(FailureKind::storage, "cannot write {}: {}", path_.string(), cause);
}

}  // namespace lockstep

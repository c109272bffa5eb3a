#include "checkpoint/staged_file.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace lockstep {

StagedFile::StagedFile(RunFolder& folder, std::filesystem::path name, Monitor& monitor, std::size_t snapshot_bytes)
    : folder_(&folder), name_(std::move(name)), monitor_(&monitor), snapshot_(allocate_host(snapshot_bytes)) {}

void StagedFile::add(std::span<const std::byte> bytes) {
  if (const std::span<std::byte> snapshot = snapshot_.as<std::byte>(); !snapshot.empty()) {
    std::ranges::copy(bytes, &snapshot[std::exchange(added_, added_ + bytes.size())]);
    return;
  }
  hash_.add(bytes, *monitor_);
  if (failure_) return;
  try {
    if (!file_) file_ = folder_->open(name_);
    file_->write(bytes);
  } catch (const Error&) {
    failure_ = std::current_exception();
    file_.reset();
  }
}

std::uint64_t StagedFile::commit(Monitor& monitor) {
  if (failure_) std::rethrow_exception(failure_);
  hash_.add(snapshot_.as<std::byte>(), monitor);
  const std::uint64_t sum = hash_.value();
  const auto finish = [&](AtomicFile& file) {
    file.write(snapshot_.as<std::byte>(), monitor);
    file.write(std::as_bytes(std::span(&sum, 1)));
    file.commit(monitor);
  };
  if (file_) {
    std::error_code shows_in_the_commit;
    create_directory(file_->path().parent_path(), shows_in_the_commit);
    finish(*file_);
  } else {
    folder_->write(name_.string(), [&](AtomicFile&& file) { finish(file); });
  }
  return sum;
}

}  // namespace lockstep

#include "checkpoint/store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "checkpoint/part_copies.hpp"
#include "checkpoint/stall_warning.hpp"
#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"

namespace lockstep {

namespace fs = std::filesystem;

fs::path CheckpointStore::path_of(std::uint64_t step) const { return folder_.path() / checkpoint_name(step); }

double CheckpointStore::share_of_parts() const {
  const std::vector<int> keepers = keepers_of_copies(folder_);
  const auto is_own = [&](const std::vector<int>& disk) { return std::ranges::count(disk, job_.rank()) > 0; };
  const std::vector<int>& disk = *std::ranges::find_if(folder_.disks(), is_own);
  std::size_t parts = disk.size();
  for (const int rank : disk) parts += std::ranges::count(keepers, rank);
  return static_cast<double>(parts) / job_.size();
}

void CheckpointStore::stage_whole(std::uint64_t step, const Contents& contents, bool takes_snapshot) {
  step_ = step;
  snapshot_bytes_ = takes_snapshot ? contents.bytes : 0;
  files_under_way_ = 1;
  if (!folder_.writes_here()) return contents.produce({});
  if (!takes_snapshot) make_room(contents.bytes + reserved_bytes_);
  StagedFile& file = staged_.try_emplace(0, folder_, checkpoint_name(step), job_, snapshot_bytes_).first->second;
  contents.produce(std::bind_front(&StagedFile::add, &file));
}

void CheckpointStore::stage_parts(std::uint64_t step, const Contents& own_part, bool takes_snapshot,
                                  Manifest manifest) {
  step_ = step;
  files_under_way_ = job_.size();
  snapshot_bytes_ = 0;  // Room is made here, for all parts on this disk.
  const std::string name = checkpoint_name(step);
  if (folder_.writes_here()) {
    folder_.restore();
    const double bytes_here = static_cast<double>(own_part.bytes) * job_.size() * share_of_parts();
    make_room(static_cast<std::uint64_t>(bytes_here) + reserved_bytes_);
  }
  PartCopies copies(job_, folder_, name, all_gather_value(job_, own_part.bytes, "sizing a checkpoint's parts"));
  StagedFile own(folder_, part_path(name, job_.rank(), job_.size()), job_, takes_snapshot ? own_part.bytes : 0);
  own_part.produce([&](std::span<const std::byte> bytes) {
    own.add(bytes);
    copies.add(bytes);
  });
  staged_ = std::move(copies).finish();
  manifest_ = std::move(manifest);
  staged_.emplace(job_.rank(), std::move(own));
}

void CheckpointStore::commit() {
  write_ = std::async(std::launch::async, [this, ends = !manifest_, files = std::exchange(staged_, {})]() mutable {
    return write(std::move(files), ends);
  });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it owns the files, so their memory is freed when it returns.
CheckpointStore::Written CheckpointStore::write(std::map<int, StagedFile> files, bool ends_checkpoint) {
  const double start = now_seconds();
  StallWarning monitor(job_, path_of(step_).string());
  Written written;
  for (auto& [place, file] : files) {
    try {
      if (snapshot_bytes_ > 0) make_room(snapshot_bytes_ + reserved_bytes_);
      written.checksums[place] = file.commit(monitor);
      if (ends_checkpoint) retention_.prune(folder_.path(), std::exchange(sound_step_, step_), step_, job_.size());
    } catch (const Error&) {
      written.failure = std::current_exception();
    }
  }
  written.seconds = now_seconds() - start;
  return written;
}

std::optional<CheckpointStore::Outcome> CheckpointStore::complete(bool waits) {
  constexpr std::string_view kLabel = "the end of a checkpoint's write";
  if (!is_under_way()) return {};
  if (waits) wait_for_write();
  int writers = write_.valid() && write_.wait_for(std::chrono::seconds(0)) != std::future_status::ready ? 1 : 0;
  job_.all_reduce(std::span(&writers, 1), kLabel);
  if (writers > 0) return {};

  Written own = write_.valid() ? write_.get() : Written();
  staged_.clear();
  // A file's copies have one checksum, so 0 remains only for a file that no disk took.
  std::vector<std::uint64_t> checksums(std::exchange(files_under_way_, 0));
  for (const auto& [place, checksum] : own.checksums) checksums[place] = checksum;
  job_.all_reduce(std::span(checksums), kLabel, ReduceOp::max);
  job_.all_reduce(std::span(&own.seconds, 1), kLabel, ReduceOp::max);
  outcome_.is_saved = std::ranges::count(checksums, 0) == 0;
  outcome_.write_seconds += own.seconds;
  if (own.failure) outcome_.failure = own.failure;

  const Manifest manifest = std::exchange(manifest_, nullptr);
  if (!outcome_.is_saved || !manifest) {
    if (outcome_.is_saved) warn_of(std::exchange(outcome_.failure, nullptr));
    return std::exchange(outcome_, {});
  }
  files_under_way_ = 1;
  if (folder_.writes_here()) {
    const std::string header = manifest(checksums);
    staged_.try_emplace(0, folder_, checkpoint_name(step_), job_, header.size())
        .first->second.add(std::as_bytes(std::span(header)));
    commit();
  }
  return waits ? complete(waits) : std::nullopt;
}

// Once, until the disk has taken a checkpoint again.
void CheckpointStore::warn_of(const std::exception_ptr& failure) {
  if (std::exchange(disk_has_failed_, failure != nullptr) || !failure) return;
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    say(fmt::format("warning: {} {}; training continues, since other hosts keep the checkpoints",
                    job_.runtime().host().name, error.what()));
  }
}

void CheckpointStore::wait_for_write() {
  if (!write_.valid()) return;
  job_.phase(fmt::format("writing a checkpoint in {}", folder_.path().string()));
  write_.wait();
}

bool CheckpointStore::make_room(std::uint64_t bytes) const {
  while (folder_.free_bytes() < bytes) {
    if (!remove_least_useful_checkpoint(folder_.path(), sound_step_, step_)) return false;
  }
  return true;
}

}  // namespace lockstep

#include "checkpoint/store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "checkpoint/part_copies.hpp"
#include "cluster/gather.hpp"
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
  complete(/*waits=*/true);
  step_ = step;
  snapshot_bytes_ = takes_snapshot ? contents.bytes : 0;
  staged_.clear();
  if (!folder_.writes_here()) return contents.produce({});
  if (!takes_snapshot) make_room(step, contents.bytes + reserved_bytes_);
  StagedFile& file = staged_.emplace_back(folder_, checkpoint_name(step), job_, snapshot_bytes_);
  contents.produce(std::bind_front(&StagedFile::add, &file));
}

void CheckpointStore::stage_parts(std::uint64_t step, const Contents& own_part, bool takes_snapshot,
                                  Manifest manifest) {
  complete(/*waits=*/true);
  step_ = step;
  snapshot_bytes_ = 0;  // Room is made here, for all parts on this disk.
  const std::string name = checkpoint_name(step);
  if (folder_.writes_here()) {
    folder_.restore();
    const double bytes_here = static_cast<double>(own_part.bytes) * job_.size() * share_of_parts();
    make_room(step, static_cast<std::uint64_t>(bytes_here) + reserved_bytes_);
  }
  PartCopies copies(job_, folder_, name, all_gather_value(job_, own_part.bytes, "sizing a checkpoint's parts"));
  StagedFile own(folder_, part_path(name, job_.rank(), job_.size()), job_, takes_snapshot ? own_part.bytes : 0);
  own_part.produce([&](std::span<const std::byte> bytes) {
    own.add(bytes);
    copies.add(bytes);
  });
  staged_ = std::move(copies).finish();
  manifest_ = std::move(manifest);
  staged_.push_back(std::move(own));
  has_committed_ = false;
}

void CheckpointStore::commit() {
  has_committed_ = true;
  commit_in_background(/*ends_checkpoint=*/!manifest_);
}

void CheckpointStore::complete(bool waits) {
  enum State : int { kWritten, kWriting, kFailed };
  if (waits) wait_for_write();
  if (!manifest_) return;
  const bool is_writing = write_.valid() && write_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  int worst = !has_committed_ || write_failed_ ? kFailed : is_writing ? kWriting : kWritten;
  job_.all_reduce(std::span(&worst, 1), "the end of a checkpoint's parts", ReduceOp::max);
  if (worst == kWriting) return;
  const Manifest manifest = std::exchange(manifest_, nullptr);
  staged_.clear();
  if (worst == kFailed) return;
  const std::string header = manifest(all_gather_value(job_, checksum_, "listing a checkpoint's parts"));
  if (!folder_.writes_here()) return;
  staged_.emplace_back(folder_, checkpoint_name(step_), job_, header.size()).add(std::as_bytes(std::span(header)));
  commit_in_background(/*ends_checkpoint=*/true);
  if (waits) wait_for_write();
}

void CheckpointStore::commit_in_background(bool ends_checkpoint) {
  wait_for_write();
  write_failed_ = false;
  write_ = std::async(std::launch::async, [this, ends_checkpoint, staged = std::exchange(staged_, {})]() mutable {
    try {
      std::vector<StagedFile> files = std::move(staged);  // The future would keep a snapshot.
      if (snapshot_bytes_ > 0) make_room(step_, snapshot_bytes_ + reserved_bytes_);
      for (StagedFile& file : files) checksum_ = file.commit();
      if (ends_checkpoint) prune();
    } catch (...) {
      write_failed_ = true;
      throw;
    }
  });
}

void CheckpointStore::wait_for_write() {
  if (!write_.valid()) return;
  job_.phase(fmt::format("writing a checkpoint in {}", folder_.path().string()));
  write_.wait();
}

void CheckpointStore::check_write() const {
  if (write_failed_.load(std::memory_order_relaxed)) write_.get();
}

// Any that are newer than `step` are damaged, and must not push out the sound ones.
std::vector<std::uint64_t> CheckpointStore::steps_up_to(std::uint64_t step) const {
  std::vector<std::uint64_t> steps = checkpoint_steps_in(folder_.path());
  std::erase_if(steps, [&](std::uint64_t other) { return other > step; });
  return steps;
}

void CheckpointStore::remove(std::uint64_t step) const {
  std::error_code left_for_next_time;
  if (fs::remove(path_of(step), left_for_next_time)) fs::remove_all(parts_folder_of(path_of(step)), left_for_next_time);
}

bool CheckpointStore::make_room(std::uint64_t step, std::uint64_t bytes) const {
  for (std::vector<std::uint64_t> steps = steps_up_to(step); folder_.free_bytes() < bytes; steps.pop_back()) {
    if (steps.size() <= 1) return false;
    remove(steps.back());
  }
  return true;
}

// Parts without a manifest were left by a launch that was killed.
void CheckpointStore::prune() const {
  for (std::uint64_t kept = 0; const std::uint64_t step : steps_up_to(step_)) {
    if (++kept > keep_) remove(step);
  }
  std::error_code left_for_next_time;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_.path(), left_for_next_time)) {
    const fs::path manifest = fs::path(entry.path()).replace_extension(".safetensors");
    if (is_checkpoint_name(manifest.filename()) && entry.path() == parts_folder_of(manifest) &&
        !exists(manifest, left_for_next_time))
      fs::remove_all(entry.path(), left_for_next_time);
  }
  // A launch on another number of ranks may have reached this step too.
  const std::string ending = fmt::format("-of-{}.safetensors", job_.size());
  for (const fs::directory_entry& part : fs::directory_iterator(parts_folder_of(path_of(step_)), left_for_next_time)) {
    if (!part.path().string().ends_with(ending)) fs::remove(part.path(), left_for_next_time);
  }
}

}  // namespace lockstep

#include "checkpoint/run_folder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <map>
#include <utility>

#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/console.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool is_first_to_name(Job& job, const fs::path& path) {
  const std::vector<std::string> paths = job.all_gather_text(fs::absolute(path).string(), "comparing the folders");
  const std::vector<int>& neighbours = job.runtime().host().ranks;
  return *std::ranges::find_if(neighbours, [&](int rank) { return paths[rank] == paths[job.rank()]; }) == job.rank();
}

/// The job that last claimed a folder, and the files that it may have written there.
struct OwnedFiles {
  std::string job;
  std::set<std::string> names;
};

OwnedFiles read_owned_files(const fs::path& folder) {
  OwnedFiles owned;
  std::ifstream file(folder / kOwnedFilesName);
  std::getline(file, owned.job);
  for (std::string name; std::getline(file, name);) owned.names.insert(name);
  return owned;
}

}  // namespace

RunFolder::RunFolder(Job& job, fs::path path) : path_(std::move(path)) {
  Attempt attempt = Attempt::of_this_process();
  attempt.run = job.broadcast_text(attempt.run, 0, "naming the attempt");
  attempt.number = broadcast_value(job, attempt.number, 0, "naming the attempt");
  job_name_ = attempt.run;
  workplace_ = attempt.workplace_in(path_);

  // Rank 0 goes first, so that the others on a disk that all share find it taken, and do not race for it.
  const bool may_write = is_first_to_name(job, path_);
  job.phase(fmt::format("preparing {}", path_.string()));
  for (const bool is_its_turn : {job.rank() == 0, job.rank() != 0}) {
    if (may_write && is_its_turn) lock_.emplace(path_, attempt, job.runtime().host().name);
    job.barrier("taking the folder");
  }
  writes_here_ = lock_ && lock_->is_held();
  std::map<std::string, std::size_t> disk_of_holder;
  for (int rank = 0; const std::string& holder : job.all_gather_text(holder_of(path_), "comparing the disks")) {
    const auto [disk, is_new] = disk_of_holder.emplace(holder, disks_.size());
    (is_new ? disks_.emplace_back() : disks_[disk->second]).push_back(rank++);
  }
  shares_first_disk_ = std::ranges::count(disks_.front(), job.rank()) > 0;

  job.runtime().watchdog().on_report([folder = path_, attempt](const Result& failed) {
    const fs::path workplace = attempt.workplace_in(folder);
    std::error_code gone;
    // The trace is written after the run has been closed, and its failure is still the run's.
    if (failed.failure->kind == FailureKind::storage && attempt.was_last_to_take(folder))
      fs::create_directory(workplace, gone);
    if (failed.failure->step && fs::is_directory(workplace, gone)) {
      AtomicFile file(folder / kResultName, workplace);
      file.write(to_json(failed) + "\n");
      file.commit();
    }
    fs::remove(workplace, gone);
  });
}

bool RunFolder::restore() {
  const std::lock_guard lock(restoring_);
  if (!lock_ || !lock_->restore()) return false;
  say(fmt::format("warning: {} was deleted, and is made again", path_.string()));
  if (!owned_files_text_.empty()) write_owned_files();
  return true;
}

void RunFolder::require_own(const std::set<std::string>& names, bool resumes) const {
  const OwnedFiles earlier = read_owned_files(path_);
  // Earlier releases kept no list of their files, so a checkpoint on this disk is all that shows the folder to be the
  // run's.
  if (resumes && earlier.job.empty() && !checkpoint_steps_in(path_).empty()) return;
  if (holds(weights_name_in(path_)) && !resumes && earlier.job != job_name_) {
    refuse(
        "--out {0} holds {1}, and no checkpoint to resume from. Choose another --out, with --init {0} to start from "
        "those weights",
        path_.string(), weights_name_in(path_));
  }
  for (const std::string& name : names) {
    if (!holds(name) || earlier.names.contains(name)) continue;
    refuse("--out {} holds a {} that this run did not write; choose another folder, or move that file", path_.string(),
           name);
  }
}

void RunFolder::claim(std::set<std::string> names, bool resumes) {
  for (const std::string& name : read_owned_files(path_).names) {
    std::error_code stays;
    // What a launch without weights left, such as another model's tokenizer, would be taken for this run's.
    if (!resumes && !names.contains(name) && name.find("..") == name.npos && !name.starts_with('/'))
      fs::remove(path_ / name, stays);
    if (resumes) names.insert(name);
  }
  owned_files_text_ = fmt::format("{}\n{}\n", job_name_, fmt::join(names, "\n"));
  write_owned_files();
}

void RunFolder::write_owned_files() const {
  AtomicFile file(path_ / kOwnedFilesName, workplace_);
  file.write(owned_files_text_);
  file.commit();
}

std::unique_ptr<AtomicFile> RunFolder::open(const fs::path& name) {
  restore();
  return std::make_unique<AtomicFile>(path_ / name, workplace_);
}

void RunFolder::write(std::string_view name, const std::function<void(AtomicFile&&)>& fill) {
  restore();
  if (std::error_code shows_in_the_write; fs::path(name).has_parent_path())
    fs::create_directory((path_ / name).parent_path(), shows_in_the_write);
  try {
    fill(AtomicFile(path_ / name, workplace_));
  } catch (const Error&) {
    if (!restore()) throw;
    fill(AtomicFile(path_ / name, workplace_));
  }
}

void RunFolder::write(std::string_view name, std::string_view text) {
  write(name, [&](AtomicFile&& file) {
    file.write(text);
    file.commit();
  });
}

bool RunFolder::holds(std::string_view name) const {
  std::error_code missing;
  return fs::exists(fs::symlink_status(path_ / name, missing));
}

void RunFolder::write_result(const Result& result) { write(kResultName, to_json(result) + "\n"); }

void RunFolder::remove_result() {
  std::error_code error;
  fs::remove(path_ / kResultName, error);
  if (error) throw_error(FailureKind::storage, "cannot remove {}: {}", (path_ / kResultName).string(), error.message());
}

// Some network and FUSE file systems report no size at all.
std::uint64_t RunFolder::free_bytes() const {
  std::error_code unknown;
  const fs::space_info space = fs::space(path_, unknown);
  return unknown || space.capacity == 0 ? std::numeric_limits<std::int64_t>::max() : space.available;
}

}  // namespace lockstep

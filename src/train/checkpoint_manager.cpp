#include "train/checkpoint_manager.hpp"

#include <filesystem>
#include <fstream>

#include "cluster/gather.hpp"
#include "core/error.hpp"

namespace lockstep {

CheckpointManager::CheckpointManager(Job& job, const TrainOptions& options) : job_(job), options_(options) {
  if (!options.out.empty() && out_exists()) found_ = take_folder();
  if (!options.resume_from.empty()) inherit();
}

bool CheckpointManager::out_exists() {
  job_.phase("looking for " + options_.out);
  std::error_code shows_when_opened;
  const bool is_here = std::filesystem::is_directory(options_.out, shows_when_opened) &&
                       !(options_.dry_run && checkpoint_steps_in(options_.out).empty());
  return !ranks_where(job_, is_here, "looking for the run's folder").empty();
}

std::optional<FoundCheckpoint> CheckpointManager::take_folder() {
  folder_.emplace(job_, options_.out);
  store_.emplace(job_, *folder_);
  return find_newest_checkpoint(job_, *folder_);
}

void CheckpointManager::open() {
  if (!folder_ && take_folder())
    refuse("another job has saved in {} since this one started; choose another --out", options_.out);
}

// Once the new run has a checkpoint of its own, the same command resumes that.
void CheckpointManager::inherit() {
  const std::filesystem::path source = options_.resume_from;
  std::error_code missing;
  const bool is_in_out =
      equivalent(source, options_.out, missing) || equivalent(absolute(source).parent_path(), options_.out, missing);
  if (is_in_out || (found_ && found_->checkpoint.position().inherited_steps == 0)) {
    refuse("--resume-from begins a new run, and --out {} already holds one; choose another --out", options_.out);
  }
  if (found_) return;
  job_.phase("looking for " + options_.resume_from);
  found_ = find_checkpoint(job_, source);
  is_inherited_ = true;
}

std::string CheckpointManager::file_lists() const {
  if (!found_) return "";
  std::string text;
  if (job_.rank() == found_->sender) {
    std::getline(std::ifstream(std::filesystem::path(found_->checkpoint.name()).replace_filename(kSourcesName)), text);
  }
  return job_.broadcast_text(text, found_->sender, "sending the lists of files");
}

}  // namespace lockstep

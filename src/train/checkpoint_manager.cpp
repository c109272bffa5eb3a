#include "train/checkpoint_manager.hpp"

#include <filesystem>
#include <fstream>

#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "watch/launcher.hpp"

namespace lockstep {

CheckpointManager::CheckpointManager(Job& job, const TrainOptions& options) : job_(job), options_(options) {
  if (!options.out.empty() && out_exists()) found_ = take_folder();
  if (!options.resume_from.empty()) inherit();
}

// A restart takes the folder in any case, to find out whether these hosts have its checkpoint.
bool CheckpointManager::out_exists() {
  job_.phase("looking for " + options_.out);
  std::error_code shows_when_opened;
  if (broadcast_value(job_, step_saved_earlier(options_.out), 0, "looking for the run's folder") > 0) return true;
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
      equivalent(is_directory(source, missing) ? source : absolute(source).parent_path(), options_.out, missing);
  if (is_in_out || (found_ && found_->checkpoint.position().inherited_from != hash_of_source())) {
    refuse(
        "--out {0} holds a run that did not begin with --resume-from {1}; choose another --out, or to resume {0}, "
        "leave out --resume-from",
        options_.out, options_.resume_from);
  }
  if (found_) return;
  job_.phase("looking for " + options_.resume_from);
  found_ = find_checkpoint(job_, source);
  is_inherited_ = true;
}

std::string CheckpointManager::hash_of_source() const {
  return format_hash(hash_text((std::filesystem::path(options_.resume_from) / "").lexically_normal().native()));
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

#include "train/checkpoint_manager.hpp"

#include <filesystem>

#include "cluster/gather.hpp"

namespace lockstep {

CheckpointManager::CheckpointManager(Job& job, const TrainOptions& options) : job_(job), options_(options) {
  if (options.out.empty()) return;
  job.phase("looking for " + options.out);
  std::error_code shows_when_opened;
  const bool is_here = std::filesystem::is_directory(options.out, shows_when_opened) &&
                       !(options.dry_run && checkpoint_steps_in(options.out).empty());
  if (!ranks_where(job, is_here, "looking for the run's folder").empty()) open();
}

void CheckpointManager::open() {
  if (folder_) return;
  folder_.emplace(job_, options_.out);
  store_.emplace(job_, *folder_);
  found_ = find_newest_checkpoint(job_, *folder_);
}

}  // namespace lockstep

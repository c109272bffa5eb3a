#include "train/announcement.hpp"

#include <algorithm>
#include <filesystem>

#include "cluster/gather.hpp"
#include "core/text.hpp"
#include "data/source_files.hpp"
#include "data/synthetic.hpp"
#include "watch/result_line.hpp"

namespace lockstep {
namespace {

/// One for each source of data. A host that has these is worth a try, and the ranks then compare the contents.
std::vector<std::string> files_to_look_for(const TrainOptions& options) {
  std::vector<std::string> files;
  for (const std::string& source :
       {options.problem.data, options.problem.labels, options.eval_data, options.eval_labels}) {
    if (source.empty() || source.starts_with('@') || is_synthetic(source) || names_shards(source)) continue;
    const std::filesystem::path file = std::filesystem::absolute(expand_glob(source).front());
    std::error_code missing;
    const bool lasts = is_regular_file(file, missing) || is_directory(file, missing);
    if (lasts && valid_utf8_bytes(file.native()) == file.native().size()) files.push_back(file);
  }
  return files;
}

}  // namespace

void announce_training(Job& job, const TrainOptions& options, const RunPlan& plan, const RunWriter& writer) {
  constexpr std::string_view kLabel = "the start of training";
  constexpr double kMaxShareForTwo = 0.4;
  TrainingStart start;
  writer.describe(start);
  start.has_shards = plan.batches.is_sharded();
  start.fills_memory = !ranks_where(job, plan.memory.share_of_room > kMaxShareForTwo, kLabel).empty();
  start.time_limit_seconds = options.time_limit_seconds;
  start.files = files_to_look_for(options);
  const std::vector<std::string> all = job.all_gather_text(shell_words(start.files), kLabel);
  if (std::ranges::count(all, all.front()) < job.size()) start.files.clear();  // Each host has paths of its own.
  if (job.rank() == 0) publish_training(start);
}

}  // namespace lockstep

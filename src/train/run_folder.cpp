#include "train/run_folder.hpp"

#include <utility>

#include "cluster/runtime.hpp"
#include "core/atomic_file.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kModelName = "model.safetensors";
constexpr std::string_view kResultName = "result.json";

void write_result(const std::filesystem::path& folder, const Result& result) {
  write_file_atomically(folder / kResultName, to_json(result) + "\n");
}

}  // namespace

RunFolder::RunFolder(Job& job, std::filesystem::path path) : job_(job), path_(std::move(path)) {
  if (path_.empty()) job.note("nothing will be kept, since there is no --out");
  if (path_.empty()) return;
  job.runtime().watchdog().on_report([folder = path_](const Result& failed) {
    std::error_code no_folder;  // The rank that reports may be on a host without it.
    if (failed.failure->step && std::filesystem::is_directory(folder, no_folder)) write_result(folder, failed);
  });
  if (job.rank() != 0) return;
  job.phase(fmt::format("preparing {}", path_.string()));
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (error) throw_error(FailureKind::storage, "cannot make the folder {}: {}", path_.string(), error.message());
  AtomicFile never_committed(path_ / kModelName);
  never_committed.write("trial");
}

void RunFolder::keep(const Model& model, const Result& result) const {
  if (path_.empty()) return;
  model.save(path_ / kModelName);
  if (job_.rank() == 0) write_result(path_, result);
  job_.barrier("saving the model");
  job_.note(fmt::format("saved {}", (path_ / kModelName).string()));
}

}  // namespace lockstep

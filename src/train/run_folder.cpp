#include "train/run_folder.hpp"

#include <utility>

#include "core/atomic_file.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kModelName = "model.safetensors";
constexpr std::string_view kResultName = "result.json";

}  // namespace

RunFolder::RunFolder(Job& job, std::filesystem::path path) : job_(job), path_(std::move(path)) {
  if (path_.empty()) job.note("nothing will be kept, since there is no --out");
  if (path_.empty() || job.rank() != 0) return;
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
  if (job_.rank() == 0) write_file_atomically(path_ / kResultName, to_json(result) + "\n");
  job_.barrier("saving the model");
  job_.note(fmt::format("saved {}", (path_ / kModelName).string()));
}

}  // namespace lockstep

#include "checkpoint/run_folder.hpp"

#include <fmt/format.h>

#include <fstream>
#include <utility>

#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/console.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kResultName = "result.json";

bool is_first_to_name(Job& job, const fs::path& path) {
  const std::vector<std::string> paths = job.all_gather_text(fs::absolute(path).string(), "comparing the folders");
  const std::vector<int>& neighbours = job.runtime().host().ranks;
  return *std::ranges::find_if(neighbours, [&](int rank) { return paths[rank] == paths[job.rank()]; }) == job.rank();
}

}  // namespace

RunFolder::RunFolder(Job& job, fs::path path) : path_(std::move(path)) {
  Attempt attempt = Attempt::of_this_process();
  attempt.run = job.broadcast_text(attempt.run, 0, "naming the attempt");
  attempt.number = broadcast_value(job, attempt.number, 0, "naming the attempt");
  workplace_ = attempt.workplace_in(path_);

  // Rank 0 goes first, so that the others on a disk that all share find it taken, and do not race for it.
  const bool may_write = is_first_to_name(job, path_);
  job.phase(fmt::format("preparing {}", path_.string()));
  for (const bool is_its_turn : {job.rank() == 0, job.rank() != 0}) {
    if (may_write && is_its_turn) lock_.emplace(path_, attempt, job.runtime().host().name);
    job.barrier("taking the folder");
  }
  writes_here_ = lock_ && lock_->is_held();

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
  return true;
}

void RunFolder::write(std::string_view name, const std::function<void(AtomicFile&&)>& fill) {
  restore();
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
  return fs::exists(path_ / name, missing);
}

void RunFolder::write_result(const Result& result) { write(kResultName, to_json(result) + "\n"); }

bool RunFolder::holds_result_of_finished(std::uint64_t steps) const {
  Json result = Json::parse(std::ifstream(path_ / kResultName), nullptr, /*allow_exceptions=*/false);
  return result.is_object() && result["status"] == "ok" && result["steps"] == steps;
}

}  // namespace lockstep

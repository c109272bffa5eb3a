#include "checkpoint/run_folder.hpp"

#include <fmt/format.h>

#include <fstream>
#include <utility>

#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kResultName = "result.json";

void write_result_in(const fs::path& folder, const fs::path& workplace, const Result& result) {
  AtomicFile file(folder / kResultName, workplace);
  file.write(to_json(result) + "\n");
  file.commit();
}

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
  job.runtime().watchdog().on_report([folder = path_, workplace = workplace_](const Result& failed) {
    std::error_code gone;
    if (failed.failure->step && fs::is_directory(workplace, gone)) write_result_in(folder, workplace, failed);
    fs::remove(workplace, gone);
  });
}

void RunFolder::write_result(const Result& result) const { write_result_in(path_, workplace_, result); }

bool RunFolder::holds_result_of_finished(std::uint64_t steps) const {
  Json result = Json::parse(std::ifstream(path_ / kResultName), nullptr, /*allow_exceptions=*/false);
  return result.is_object() && result["status"] == "ok" && result["steps"] == steps;
}

}  // namespace lockstep

#include "launch/run_status.hpp"

#include <fstream>

#include "checkpoint/folder_lock.hpp"
#include "checkpoint/run_files.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "launch/supervisor_file.hpp"
#include "report/status_file.hpp"

namespace lockstep {
namespace {

/// Of a job that has no process left. One that was killed has no result.
std::string final_state(const Json& result, const Json& supervisors) {
  if (const std::string state = supervisors.value("state", "running"); state != "running" && state != "waiting")
    return state;
  const std::string status = result.value("status", "failed");
  return status == "ok" ? "finished" : status;
}

}  // namespace

// Only locks show that a job is alive, since a job that is killed leaves its files as they were.
Json read_run_status(const std::filesystem::path& folder) {
  std::error_code missing;
  if (!is_directory(folder, missing)) refuse("{} is not a folder on this host; name a run's --out", folder.string());
  const bool is_supervised = is_locked(folder / kSupervisorLockName);
  const bool is_alive = is_supervised || is_locked(folder / kLockName);
  const Json supervisors = read_supervisor_file(folder).value_or(Json::object());
  const std::optional<RunProgress> progress = read_progress(folder);
  const std::vector<std::uint64_t> checkpoints = checkpoint_steps_in(folder);
  Json result = Json::parse(std::ifstream(folder / kResultName), nullptr, /*allow_exceptions=*/false);
  if (is_alive || !result.is_object()) result = Json::object();
  if (!is_alive && !progress && result.empty() && supervisors.empty() && checkpoints.empty())
    refuse("{} holds no run that has begun to train", folder.string());

  const std::string state = is_supervised ? supervisors.value("state", "running")
                            : is_alive    ? "running"
                                          : final_state(result, supervisors);
  const bool has_ended_well = state == "finished" || state == "stopped";
  // A job that was stopped while it waited has only the result of its last attempt, which failed.
  if (has_ended_well && result.value("status", "") == "failed") result = Json::object();
  const Json killed{{"kind", name_of(FailureKind::silent)}, {"message", "the job was killed, and left no result"}};
  Json status{{"state", state},  {"step", nullptr},         {"total_steps", nullptr},       {"ranks", nullptr},
              {"loss", nullptr}, {"seconds_left", nullptr}, {"seconds_since_step", nullptr}};
  if (progress) {
    status.update({{"step", progress->step},
                   {"total_steps", progress->total_steps},
                   {"ranks", progress->ranks},
                   {"loss", or_null(progress->loss)}});
    if (state == "running") status["seconds_left"] = or_null(progress->seconds_left);
    if (!has_ended_well) status["seconds_since_step"] = std::max(unix_seconds() - progress->unix_seconds, 0.0);
  }
  if (!result.empty()) status.update({{"step", result.at("steps")}, {"ranks", result.at("ranks")}});
  if (result.contains("train_loss") && !result["train_loss"].is_null()) status["loss"] = result["train_loss"];
  // This host may have no rank, or none any more.
  const std::uint64_t saved =
      std::max(supervisors.value("saved_step", std::uint64_t{0}), checkpoints.empty() ? 0 : checkpoints.front());
  if (status["step"].is_null() || status["step"] < saved || (has_ended_well && result.empty())) status["step"] = saved;
  if (supervisors.contains("ranks")) status["ranks"] = supervisors["ranks"];
  status["checkpoint"] = checkpoints.empty() ? Json() : Json((folder / checkpoint_name(checkpoints.front())).string());
  status["goodput"] = supervisors.value("goodput", Json());
  status["hosts_left_out"] = supervisors.value("hosts_left_out", Json::array());
  status["faults"] = supervisors.value("faults", Json::array());
  status["failure"] = state == "failed" ? supervisors.value("failure", result.value("failure", killed)) : Json();
  return status;
}

}  // namespace lockstep

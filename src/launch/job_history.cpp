#include "launch/job_history.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/clock.hpp"

namespace lockstep {

JobHistory::JobHistory() : start_seconds_(now_seconds()) {}

double JobHistory::seconds() const { return now_seconds() - start_seconds_; }

// A checkpoint whose attempt died before it could tell shows in where the next one resumes.
JobHistory::News JobHistory::follow(Supervisor& attempt) {
  const Heard& heard = attempt.heard();
  if (!heard.training) return {};
  const bool began_training = !std::exchange(is_training_, true) || heard.training->out != training_.out;
  for (const auto& [folder, step, seconds] : attempt.take_step_times())
    seconds ? kept_[folder].add(step, *seconds) : kept_[folder].resume_from(step);
  training_ = *heard.training;
  saved_step_ = std::max(heard.saved_step, training_.step);
  std::uint64_t& highest = highest_steps_[training_.out];
  return {began_training, saved_step_ > std::exchange(highest, std::max(highest, saved_step_))};
}

void JobHistory::add_fault(const Json& failure) {
  faults_.emplace_back(failure)["time"] = std::llround(unix_seconds());
}

void JobHistory::restart() {
  is_training_ = false;
  survived_ = faults_;
}

Json JobHistory::goodput() const {
  double kept_seconds = 0;
  for (const auto& entry : kept_) kept_seconds += entry.second.seconds();
  return kept_.empty() ? Json() : Json(kept_seconds / seconds());
}

void JobHistory::add_to(Json& result) const {
  result["restarts"] = survived_.size();
  result["failures_survived"] = survived_;
  result["goodput"] = goodput();
}

}  // namespace lockstep

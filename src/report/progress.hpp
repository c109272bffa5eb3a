#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "core/ticker.hpp"
#include "lockstep/choices.hpp"
#include "lockstep/job.hpp"
#include "report/step_record.hpp"

namespace lockstep {

/// Shows on rank 0 how training goes: a bar on a terminal, and otherwise a line now and then. In a slow step it
/// says what the rank is doing, and for how long it has been.
class Progress {
 public:
  Progress(Job& job, ProgressStyle style, std::uint64_t steps_done, std::uint64_t total_steps,
           std::uint64_t total_epochs);

  /// `now` is from `now_seconds`.
  void record(const StepRecord& step, double now);

 private:
  /// What happened since the last line.
  struct Stretch {
    double start = 0;
    std::uint64_t samples = 0;
    std::uint64_t tokens = 0;
    double loss_sum = 0;
  };

  bool line_is_due(const StepRecord& step, double now) const;
  std::string describe(const StepRecord& step, double now) const;
  void draw(std::string_view text) const;
  void show_life();

  Job& job_;
  bool has_bar_;
  std::uint64_t total_steps_;
  std::uint64_t total_epochs_;
  double start_;
  std::uint64_t steps_seen_ = 0;
  Stretch stretch_;

  std::mutex mutex_;  ///< Guards the members below, which the ticker reads.
  std::uint64_t steps_done_;
  double last_step_seconds_;
  double last_sign_seconds_;
  std::string text_;  ///< The latest beside the bar.
  std::optional<Ticker> ticker_;
};

}  // namespace lockstep

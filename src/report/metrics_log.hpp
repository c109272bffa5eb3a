#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string_view>

#include "core/atomic_file.hpp"
#include "lockstep/result.hpp"
#include "report/step_record.hpp"

namespace lockstep {

/// Writes a run's curves as it goes: metrics.jsonl, and the same figures as TensorBoard's events.
class MetricsLog {
 public:
  /// Keeps what the folder has of the first `steps_done` steps, and drops the rest, so that a restart leaves one
  /// clean curve. The files are made anew through `create`, and a leftover rank goes on writing to the old ones.
  MetricsLog(const std::filesystem::path& folder, const std::function<AtomicFile(std::string_view)>& create,
             std::uint64_t steps_done, std::uint64_t total_steps);

  /// `now` is from `now_seconds`.
  void record(const StepRecord& step, double now);
  void record(std::uint64_t steps_done, const Evaluation& evaluation);
  void flush();

 private:
  void append(const std::string& line);

  std::filesystem::path lines_path_;
  std::ofstream lines_;
  std::ofstream events_;
  std::uint64_t total_steps_;
  std::uint64_t steps_between_lines_;
  std::uint64_t samples_since_line_ = 0;
  double last_line_seconds_;
  double last_flush_seconds_ = 0;
};

}  // namespace lockstep

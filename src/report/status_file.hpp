#pragma once

#include <filesystem>
#include <optional>
#include <utility>

#include "core/file_descriptor.hpp"
#include "report/metrics_log.hpp"
#include "report/step_record.hpp"

namespace lockstep {

/// How far a run's latest launch has got.
struct RunProgress {
  std::uint64_t step = 0;
  std::uint64_t total_steps = 0;
  int ranks = 0;
  std::optional<double> loss;  ///< The mean of the last second's steps.
  std::optional<double> seconds_left;
  double unix_seconds = 0;  ///< When it was written.
};

/// Keeps a run's progress in its folder, for `lockstep status`.
class StatusFile {
 public:
  /// It starts a new file, and a leftover rank keeps writing to the old one.
  StatusFile(const std::filesystem::path& folder, MetricsLog::WriteFile write_file, RunProgress start);

  /// `now` is from `now_seconds`.
  void record(const StepRecord& step, double now);

 private:
  std::string text() const;
  void create();

  std::filesystem::path path_;
  MetricsLog::WriteFile write_file_;
  FileDescriptor file_;
  RunProgress progress_;
  std::optional<std::pair<std::uint64_t, double>> first_;  ///< This launch's first step, and when it ended.
  double written_at_seconds_ = 0;
  double loss_sum_ = 0;  ///< Since then, like `samples_`.
  std::uint64_t samples_ = 0;
};

/// Nothing if no launch has begun to train there.
std::optional<RunProgress> read_progress(const std::filesystem::path& folder);

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <string_view>

#include "core/file_descriptor.hpp"
#include "core/json.hpp"
#include "lockstep/result.hpp"
#include "report/step_record.hpp"

namespace lockstep {

inline constexpr const char* kMetricsName = "metrics.jsonl";

/// Writes a run's curves as it goes: metrics.jsonl, and the same figures as TensorBoard's events.
class MetricsLog {
 public:
  /// Replaces a file in the folder, whole.
  using WriteFile = std::function<void(std::string_view name, std::string_view text)>;

  /// Keeps what the folder has of the first `steps_done` steps, and drops the rest, so that a restart leaves one
  /// clean curve. It writes to new files, and a leftover rank keeps writing to the old ones.
  MetricsLog(std::filesystem::path folder, WriteFile write_file, std::uint64_t steps_done, std::uint64_t total_steps);

  /// `now` is from `now_seconds`.
  void record(const StepRecord& step, double now);
  void record(std::uint64_t steps_done, const Evaluation& evaluation);

  /// Writes the files again if they have been deleted. What a call cannot write is kept for the next.
  void flush();

  /// The evaluation's losses that the folder had, by step.
  const std::map<std::uint64_t, double>& earlier_evaluations() const { return earlier_evaluations_; }

 private:
  /// A file that grows.
  struct Log {
    std::filesystem::path path;
    FileDescriptor file;
    std::string unwritten;
    off_t written_bytes = 0;
  };

  void start_files(std::uint64_t steps_done);
  void start_file(Log& log, std::string_view name, std::string_view text);
  void append(const Json& line);

  std::filesystem::path folder_;
  WriteFile write_file_;
  Log lines_;
  Log events_;
  std::ifstream earlier_lines_;  ///< It stays open, so that the curve outlives the file's name.
  std::map<std::uint64_t, double> earlier_evaluations_;
  std::uint64_t latest_step_;
  std::uint64_t total_steps_;
  std::uint64_t steps_between_lines_;
  std::uint64_t samples_since_line_ = 0;
  double last_line_seconds_;
  double last_flush_seconds_ = 0;
};

}  // namespace lockstep

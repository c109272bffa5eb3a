#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/result.hpp"

namespace lockstep {

/// Set by `lockstep run` to a word of its choice. The result then goes to it, as a line on standard error that starts
/// with that word, since a launcher carries the ranks' output from any host.
inline constexpr const char* kSupervisorVariable = "LOCKSTEP_SUPERVISOR";

/// Hands a job's result to the supervisor if there is one, and otherwise prints it if `json`. False if that failed.
bool publish_result(const Result& result, bool json);

// The other lines for a supervisor, each after its word.
inline constexpr std::string_view kAliveLine = "alive";  ///< Then the rank, the timeout in force, and the host.
inline constexpr std::string_view kFinishedLine = "finished";
inline constexpr std::string_view kSuspectsLine = "suspects";  ///< Then some ranks.
inline constexpr std::string_view kTerminatedLine = "terminated";
inline constexpr std::string_view kTrainingLine = "training";  ///< Then a `TrainingStart`, as JSON.
inline constexpr std::string_view kStepsLine = "steps";        ///< Then a step, and seconds.
inline constexpr std::string_view kSavedLine = "saved";        ///< Then a step.
inline constexpr std::string_view kPausedLine = "paused";
inline constexpr std::string_view kBarLine = "bar";  ///< Then the share that is done, and text.

bool has_supervisor();

/// What a supervisor needs to know of a job that is about to take its first step.
struct TrainingStart {
  std::uint64_t step = 0;  ///< Of the checkpoint in `out` that it resumes from.
  std::string out;
  bool has_shards = false;         ///< Its data has one for each rank.
  bool fills_memory = false;       ///< A second copy of its ranks would not fit beside them.
  bool has_private_disks = false;  ///< Its hosts do not all share `out`.
  double time_limit_seconds = 0;
  std::vector<std::string> files;  ///< Some that every host needs.
};

void publish_training(const TrainingStart& start);
std::optional<TrainingStart> parse_training(std::string_view json);

/// Tells a supervisor how long this launch's steps up to `step` took, for the goodput.
void publish_step_time(std::uint64_t step, double seconds);

void publish_checkpoint(std::uint64_t step);

/// Tells a supervisor that the job stops because it asked, with `kSignalToPause`, and for no other reason.
void publish_pause();

/// Has a supervisor draw the progress bar, since only it knows how wide its terminal is now. Never blocks.
void publish_bar(double share, std::string_view text);

/// Tells a supervisor whom a warning names, so that it can try their hosts before the verdict. Never blocks.
void publish_suspects(std::span<const int> ranks);

/// Tells a supervisor that somebody ended the job on purpose.
void publish_termination();

/// Tells a supervisor that MPI has ended on all ranks. A program that owns its `Job` has no other result.
void publish_finish();

/// Tells a supervisor that this rank has started, and on rank 0, each second and when its timeout
/// changes, that it can still be heard.
class Pulse {
 public:
  explicit Pulse(int rank);

  /// From now on this rank pulses too, since rank 0 may be lost.
  void stand_in();

  /// Never blocks.
  void tick(double now, double timeout_seconds, std::string_view host);

 private:
  int rank_;
  bool repeats_;
  double next_at_ = 0;
  double timeout_seconds_ = 0;
};

}  // namespace lockstep

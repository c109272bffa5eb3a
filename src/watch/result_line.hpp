#pragma once

#include <span>
#include <string_view>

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

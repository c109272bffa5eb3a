#include "watch/result_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <unistd.h>

#include <cstdlib>
#include <limits>
#include <utility>

#include "core/console.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

constexpr int kWaitForNewsMs = 1000;
constexpr double kNoPulse = std::numeric_limits<double>::infinity();

// Read once, before the watchdog's thread starts: MPI_Init changes the environment, and getenv would race with it.
const char* supervisor_word() {
  static const char* const word = std::getenv(kSupervisorVariable);
  return word;
}

// Not through the console, which would erase the progress bar.
bool tell_supervisor(std::string_view text, int max_wait_ms) {
  const char* const word = supervisor_word();
  if (word == nullptr) return true;
  const std::string line = fmt::format("{}{}\n", word, text);
  pollfd output{STDERR_FILENO, POLLOUT};
  return poll(&output, 1, max_wait_ms) > 0 && write(STDERR_FILENO, line.data(), line.size()) > 0;
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TrainingStart, step, out, has_shards, fills_memory, has_private_disks,
                                   time_limit_seconds, files)

bool has_supervisor() { return supervisor_word() != nullptr; }

void publish_training(const TrainingStart& start) {
  tell_supervisor(fmt::format("{} {}", kTrainingLine, json_line(SortedJson(start))), kWaitForNewsMs);
}

std::optional<TrainingStart> parse_training(std::string_view json) {
  try {
    return SortedJson::parse(json).get<TrainingStart>();
  } catch (const SortedJson::exception&) {
    return {};
  }
}

void publish_step_time(std::uint64_t step, double seconds) {
  tell_supervisor(fmt::format("{} {} {}", kStepsLine, step, seconds), kWaitForNewsMs);
}

void publish_checkpoint(std::uint64_t step) { tell_supervisor(fmt::format("{} {}", kSavedLine, step), kWaitForNewsMs); }

void publish_pause() { tell_supervisor(kPausedLine, kWaitForNewsMs); }

void publish_bar(double share, std::string_view text) {
  tell_supervisor(fmt::format("{} {} {}", kBarLine, share, text), 0);
}

bool publish_result(const Result& result, bool json) {
  if (const char* const word = supervisor_word()) return print_error_line(word + to_json(result));
  return !json || print_line(to_json(result));
}

void publish_finish() { tell_supervisor(kFinishedLine, 5000); }

void publish_suspects(std::span<const int> ranks) {
  constexpr std::size_t kMaxRanks = 256;  // So that a pipe takes the line whole.
  tell_supervisor(fmt::format("{} {}", kSuspectsLine, fmt::join(ranks.first(std::min(ranks.size(), kMaxRanks)), " ")),
                  0);
}

void publish_termination() { tell_supervisor(kTerminatedLine, 0); }

Pulse::Pulse(int rank) : rank_(rank), repeats_(rank == 0) { supervisor_word(); }

void Pulse::stand_in() {
  if (!std::exchange(repeats_, true)) next_at_ = 0;
}

void Pulse::tick(double now, double timeout_seconds, std::string_view host) {
  if (now < next_at_ && (!repeats_ || timeout_seconds == timeout_seconds_)) return;
  if (!tell_supervisor(fmt::format("{} {} {} {}", kAliveLine, rank_, timeout_seconds, host), 0)) return;
  next_at_ = repeats_ ? now + 1 : kNoPulse;
  timeout_seconds_ = timeout_seconds;
}

}  // namespace lockstep

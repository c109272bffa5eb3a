#include "launch/transcript.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <iterator>
#include <sstream>

#include "core/console.hpp"
#include "report/terminal.hpp"
#include "watch/result_line.hpp"
#include "watch/traps.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kLastTextBytes = 16 << 10;

// The length of the longest end of `text` that could be the start of `word`.
std::size_t overlap(std::string_view text, std::string_view word) {
  while (!text.ends_with(word)) word.remove_suffix(1);
  return word.size();
}

}  // namespace

std::string Transcript::read(std::string_view bytes) {
  pending_ += bytes;
  std::string shown;
  for (std::size_t first = 0; (first = pending_.find(word_)) != std::string::npos;) {
    shown += take_text(first);
    const std::size_t end = pending_.find('\n');
    if (end == std::string::npos) return shown;
    // One rank's line may have landed inside another's.
    const std::size_t start = pending_.rfind(word_, end);
    shown += note(pending_.substr(start + word_.size(), end - start - word_.size()));
    pending_.erase(start, end + 1 - start);
  }
  return shown + take_text(pending_.size() - overlap(pending_, word_));
}

std::string Transcript::take_text(std::size_t bytes) {
  std::string text = pending_.substr(0, bytes);
  pending_.erase(0, bytes);
  // mpirun announces the request to pause, which is ours and not the user's.
  const std::string forwarding = fmt::format("mpirun: Forwarding signal {} to job\n", kSignalToPause);
  if (const std::size_t at = text.find(forwarding); at != std::string::npos) text.erase(at, forwarding.size());
  heard_.last_text += text;
  if (heard_.last_text.size() > 2 * kLastTextBytes) heard_.last_text.erase(0, heard_.last_text.size() - kLastTextBytes);
  const std::string erase(!text.empty() && std::exchange(shows_bar_, false) ? kEraseLine : "");
  if (heard_.exit_code() == 0) return erase + text;

  std::string ours = erase;
  for (const char letter : text) {
    late_line_ += letter;
    if (letter != '\n') continue;
    if (late_line_.starts_with("lockstep: ")) ours += late_line_;
    late_line_.clear();
  }
  return ours;
}

// Returns what to show for it.
std::string Transcript::note(const std::string& line) {
  std::istringstream words(line);
  std::string subject;
  std::string host;
  int rank = 0;
  double timeout_seconds = 0;
  words >> subject;
  const auto rest = [&] { return std::string(std::istreambuf_iterator<char>(words >> std::ws), {}); };
  if (double share = 0; subject == kBarLine && words >> share) {
    shows_bar_ = true;
    return std::string(kEraseLine) + progress_bar(share, rest());
  }
  std::uint64_t step = 0;
  if (subject == kTrainingLine) {
    heard_.training = parse_training(rest());
    heard_.saved_step = 0;
    if (heard_.training) step_times_.push_back({heard_.training->out, heard_.training->step});
  } else if (subject == kStepsLine) {
    if (double seconds = 0; heard_.training && words >> step >> seconds)
      step_times_.push_back({heard_.training->out, step, seconds});
  } else if (subject == kSavedLine) {
    if (words >> step) heard_.saved_step = step;
  } else if (subject == kPausedLine) {
    heard_.paused = true;
  } else if (subject == kSuspectsLine) {
    heard_.suspects.assign(std::istream_iterator<int>(words), {});
    ++heard_.warnings;
  } else if (subject == kTerminatedLine) {
    heard_.terminated = true;
  } else if (words >> rank >> timeout_seconds >> host && subject == kAliveLine) {
    heard_.host_of_rank[rank] = host;
    heard_.timeout_seconds = timeout_seconds;
    ++heard_.signs_of_life;
  } else if (subject == kFinishedLine) {
    heard_.finished = true;
    ++heard_.signs_of_life;
  } else if (Json result = Json::parse(line, nullptr, /*allow_exceptions=*/false);
             !heard_.result && result.contains("exit_code") && result["exit_code"].is_number_unsigned()) {
    heard_.result = std::move(result);
  }
  return "";
}

}  // namespace lockstep

#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.hpp"
#include "launch/kept_time.hpp"
#include "watch/result_line.hpp"

namespace lockstep {

/// What has come from mpirun so far.
struct Heard {
  std::map<int, std::string> host_of_rank;  ///< Of the ranks that have started.
  std::uint64_t signs_of_life = 0;
  double timeout_seconds = 0;  ///< The one in force at the last of those.
  bool finished = false;
  bool terminated = false;    ///< Somebody sent the ranks SIGTERM.
  std::vector<int> suspects;  ///< Whom the last warning named.
  int warnings = 0;
  std::optional<TrainingStart> training;
  std::uint64_t saved_step = 0;
  bool paused = false;
  std::optional<Json> result;  ///< The first. It has an exit code.
  std::string last_text;       ///< The end of the text for people, where mpirun explains itself.

  int exit_code() const { return result ? result->at("exit_code").get<int>() : 0; }
};

/// Takes the lines of watch/result_line.hpp out of mpirun's output, in which the ranks' writes are cut and mixed.
class Transcript {
 public:
  explicit Transcript(std::string word) : word_(std::move(word)) {}

  /// Returns the text that can now be shown, with the progress bar drawn. After a failure's report, mpirun's remarks on
  /// it are left out.
  std::string read(std::string_view bytes);

  const Heard& heard() const { return heard_; }
  std::vector<StepTime> take_step_times() { return std::exchange(step_times_, {}); }

 private:
  std::string take_text(std::size_t bytes);
  std::string note(const std::string& line);

  std::string word_;
  std::string pending_;
  std::string late_line_;
  Heard heard_;
  std::vector<StepTime> step_times_;
  bool shows_bar_ = false;
};

}  // namespace lockstep

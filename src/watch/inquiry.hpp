#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "watch/rank_state.hpp"

namespace lockstep {

inline constexpr double kSecondsToAnswer = 0.45;

/// One rank's round of asking all others how they are.
class Inquiry {
 public:
  Inquiry(int own_rank, int ranks, double now);

  /// Asks some more ranks, or asks again. They come a few at a time, lest their answers overrun the socket.
  void advance(double now, const std::function<void(int rank)>& ask);

  void record(int rank, Reply reply);

  /// Its answer is no longer waited for.
  void excuse(int rank);

  /// All have answered, or have had time to.
  bool is_over(double now, double seconds_to_answer) const;

  double start() const { return start_; }
  std::vector<std::optional<Reply>>& answers() { return answers_; }

 private:
  int own_rank_;
  double start_;
  std::vector<std::optional<Reply>> answers_;
  std::vector<bool> is_awaited_;
  int awaited_;
  int next_ = 1;  ///< In the order of asking.
  std::optional<double> all_asked_at_;
  double next_round_at_ = 0;
};

}  // namespace lockstep

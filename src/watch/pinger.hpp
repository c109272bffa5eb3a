#pragma once

#include <functional>
#include <map>
#include <span>

#include "watch/rank_state.hpp"

namespace lockstep {

/// While a host's first rank waits, it pings those of all other hosts. Heartbeats cover few of the pairs, and one
/// direction, but a collective needs both directions of any pair.
class Pinger {
 public:
  explicit Pinger(double interval_seconds) : interval_seconds_(interval_seconds) {}

  void tick(double now, int own_rank, std::span<const int> first_ranks, const std::function<void(int rank)>& ping);

  /// The wait is over, and what it showed is forgotten.
  void rest();

  /// Returns how long that rank had been unreached.
  double hear(int rank, double now);

  void describe(double now, Status& status) const;

 private:
  struct Unanswered {
    double since = 0;
    int pings = 0;
  };

  double interval_seconds_;
  double next_at_ = 0;
  std::size_t next_host_ = 0;
  std::map<int, Unanswered> unanswered_;
};

}  // namespace lockstep

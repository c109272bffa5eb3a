#pragma once

// Many ranks' watches, on a simulated clock and network.

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "watch/report.hpp"
#include "watch/watch.hpp"

namespace lockstep {

class SimulatedJob {
 public:
  static constexpr double kTimeout = 6;
  static constexpr double kStep = 0.004;

  struct Report {
    int reporter;
    double time;
    Verdict verdict;
    std::string text;
  };

  class Rank final : public WatchEnvironment {
   public:
    Rank(SimulatedJob& job, int rank, int ranks)
        : job_(job), rank_(rank), watch_(rank, ranks, {kTimeout, kTimeout}, *this) {
      watch_.greet();
    }

    /// From now on it does not advance.
    void stop(bool waits) {
      stopped_at_ = job_.now_ - suspended_seconds_;
      waiting_ = waits;
    }
    void resume() { stopped_at_.reset(); }

    bool is_gone() const { return killed || exit_code; }

    bool frozen = false;
    bool killed = false;
    Fate fate = Fate::running;
    int side = 0;  ///< Of a cut. No message crosses it.
    std::optional<int> exit_code;
    std::size_t messages_sent = 0;

    Watch& watch() { return watch_; }

   private:
    friend SimulatedJob;

    Status status() override {
      const auto idle = static_cast<float>(stopped_at_ ? job_.now_ - suspended_seconds_ - *stopped_at_ : 0);
      return {.position{.starting = false, .waiting = stopped_at_ && waiting_},
              .fate = fate,
              .idle_seconds = idle,
              .apart_seconds = static_cast<float>(job_.now_ - job_.last_meeting_)};
    }
    void add_details(Reply&, double) override {}
    RankState look_up(int rank) override {
      return {Attendance::joined, "host" + std::to_string(job_.host_of(rank)), 100 + rank};
    }
    std::span<const int> first_ranks() override { return job_.first_ranks_; }
    void send(int rank, const Message& message) override {
      ++messages_sent;
      const bool is_blocked = job_[rank].side != side || job_.is_cut(job_.host_of(rank_), job_.host_of(rank));
      if (is_blocked || job_[rank].is_gone() || job_.random_() % 100 < job_.loss_percent) return;
      const double delay = job_.max_delay_seconds * static_cast<double>(job_.random_() % 100) / 100;
      job_[rank].inbox_.emplace(job_.now_ + delay, message);
    }
    void warn(RankStates states, const Verdict& verdict, double timeout_seconds) override {
      job_.warnings.push_back(write_warning(states, verdict, timeout_seconds));
    }
    void report(RankStates states, const Verdict& verdict) override {
      job_.reports.push_back({rank_, job_.now_, verdict, write_report(states, verdict)});
    }
    void exit(int code) override { exit_code = code; }

    void serve() {
      if (frozen) suspended_seconds_ += kStep;
      const auto has_mail = [&] { return !inbox_.empty() && inbox_.begin()->first <= job_.now_; };
      if (frozen || is_gone() || (!has_mail() && job_.now_ < next_tick_)) return;
      const double now = job_.now_ - suspended_seconds_;
      while (has_mail() && !exit_code) watch_.receive(std::move(inbox_.extract(inbox_.begin()).mapped()), now);
      if (!exit_code) watch_.tick(now);
      next_tick_ = job_.now_ + watch_.seconds_to_next_tick();
    }

    SimulatedJob& job_;
    int rank_;
    Watch watch_;
    std::multimap<double, Message> inbox_;  ///< By when each arrives.
    double suspended_seconds_ = 0;
    std::optional<double> stopped_at_;
    bool waiting_ = false;
    double next_tick_ = 0;
  };

  using Cut = std::function<bool(int from_host, int to_host)>;

  /// The job has run well for a second, behind `firewall`.
  explicit SimulatedJob(
      int ranks, unsigned seed = 0, int ranks_on_a_host = 8, Cut firewall = [](int, int) { return false; })
      : is_cut(std::move(firewall)), random_(seed), ranks_on_a_host_(ranks_on_a_host) {
    for (int rank = 0; rank < ranks; rank += ranks_on_a_host) first_ranks_.push_back(rank);
    for (int rank = 0; rank < ranks; ++rank) ranks_.push_back(std::make_unique<Rank>(*this, rank, ranks));
    run_for(1);
  }

  Rank& operator[](int rank) { return *ranks_[rank]; }
  int size() const { return static_cast<int>(ranks_.size()); }
  int hosts() const { return static_cast<int>(first_ranks_.size()); }
  int host_of(int rank) const { return rank / ranks_on_a_host_; }
  double now() const { return now_; }

  /// All ranks wait in a collective that does not end.
  void hold_up() {
    held_up_ = true;
    for (const auto& rank : ranks_) rank->stop(/*waits=*/true);
  }

  void stop_holding_up() {
    held_up_ = false;
    for (const auto& rank : ranks_) rank->resume();
  }

  void run_for(double seconds) {
    for (const double end = now_ + seconds; now_ < end; now_ += kStep) {
      if (!held_up_) last_meeting_ = now_;
      // Downwards, so that no message is answered in the instant in which it was sent.
      for (int rank = size(); rank-- > 0;) ranks_[rank]->serve();
    }
  }

  Cut is_cut;
  unsigned loss_percent = 0;
  double max_delay_seconds = 0;
  std::vector<std::string> warnings;
  std::vector<Report> reports;

 private:
  std::minstd_rand random_;
  int ranks_on_a_host_;
  std::vector<int> first_ranks_;
  std::vector<std::unique_ptr<Rank>> ranks_;
  double now_ = 0;
  double last_meeting_ = 0;
  bool held_up_ = false;
};

}  // namespace lockstep

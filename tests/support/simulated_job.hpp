#pragma once

// Many ranks' watches, on a simulated clock and network.

#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "cluster/watchdog/report.hpp"
#include "cluster/watchdog/watch.hpp"

namespace lockstep {

class SimulatedJob {
 public:
  static constexpr double kTimeout = 6;

  struct Report {
    int reporter;
    double time;
    Verdict verdict;
    std::string text;
  };

  class Rank final : public Surroundings {
   public:
    Rank(SimulatedJob& job, int rank, int ranks)
        : job_(job), rank_(rank), watch_(rank, ranks, {kTimeout, kTimeout}, *this) {
      watch_.greet();
    }

    /// From now on it does not advance.
    void stop(bool waits) {
      stopped_at_ = job_.now_;
      waiting_ = waits;
    }
    void resume() { stopped_at_.reset(); }

    bool frozen = false;
    Fate fate = Fate::running;
    int side = 0;  ///< Of a cut. No message crosses it.
    std::optional<int> exit_code;
    std::size_t messages_sent = 0;

    Watch& watch() { return watch_; }

   private:
    friend SimulatedJob;

    Status status() override {
      const auto idle = static_cast<float>(job_.now_ - stopped_at_.value_or(job_.now_));
      return {.position{.starting = false, .waiting = stopped_at_ && waiting_},
              .fate = fate,
              .idle_seconds = idle,
              .apart_seconds = static_cast<float>(job_.now_ - job_.last_meeting_)};
    }
    void add_details(Testimony&, double) override {}
    RankState look_up(int rank) override { return {Attendance::joined, "host" + std::to_string(rank / 8), 100 + rank}; }
    void send(int rank, const Message& message) override {
      ++messages_sent;
      if (job_[rank].side == side && job_.random_() % 100 >= job_.loss_percent) job_[rank].inbox_.push_back(message);
    }
    void warn(const std::string& line) override { job_.warnings.push_back(line); }
    void report(RankStates states, const Verdict& verdict) override {
      job_.reports.push_back({rank_, job_.now_, verdict, write_report(states, verdict)});
    }
    void exit(int code) override { exit_code = code; }

    void serve() {
      if (frozen || (inbox_.empty() && job_.now_ < next_tick_)) return;
      for (Message& message : std::exchange(inbox_, {})) {
        if (!exit_code) watch_.receive(std::move(message), job_.now_);
      }
      if (!exit_code) watch_.tick(job_.now_);
      next_tick_ = job_.now_ + watch_.seconds_to_next_tick();
    }

    SimulatedJob& job_;
    int rank_;
    Watch watch_;
    std::vector<Message> inbox_;
    std::optional<double> stopped_at_;
    bool waiting_ = false;
    double next_tick_ = 0;
  };

  /// The job has run well for a second.
  explicit SimulatedJob(int ranks, unsigned seed = 0) : random_(seed) {
    for (int rank = 0; rank < ranks; ++rank) ranks_.push_back(std::make_unique<Rank>(*this, rank, ranks));
    run_for(1);
  }

  Rank& operator[](int rank) { return *ranks_[rank]; }
  int size() const { return static_cast<int>(ranks_.size()); }
  double now() const { return now_; }

  /// All ranks wait in a collective that does not end.
  void hold_up() {
    held_up_ = true;
    for (const auto& rank : ranks_) rank->stop(/*waits=*/true);
  }

  void run_for(double seconds) {
    for (const double end = now_ + seconds; now_ < end; now_ += 0.004) {
      if (!held_up_) last_meeting_ = now_;
      // Downwards, so that no message is answered in the instant in which it was sent.
      for (int rank = size(); rank-- > 0;) ranks_[rank]->serve();
    }
  }

  unsigned loss_percent = 0;
  std::vector<std::string> warnings;
  std::vector<Report> reports;

 private:
  std::minstd_rand random_;
  std::vector<std::unique_ptr<Rank>> ranks_;
  double now_ = 0;
  double last_meeting_ = 0;
  bool held_up_ = false;
};

}  // namespace lockstep

// Seeded schedules of faults. LOCKSTEP_SCHEDULES says how many, or with "N:FIRST", from which seed on.

#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <utility>

#include "support/simulated_job.hpp"

namespace lockstep {
namespace {

constexpr double kLimit = SimulatedJob::kTimeout;
constexpr double kForEver = 1e9;

struct ScheduledFault {
  enum class Kind { cut, deaf, mute, one_way, pair, pause, stall, kill };

  Kind kind;
  int rank;
  int other_host;
  double start;
  double end;

  bool is_of_links() const { return kind <= Kind::pair; }
};

/// A job with up to two faults, of which one that ends may come again.
class Schedule {
 public:
  explicit Schedule(unsigned seed) : random_(seed), job_(make_job(seed)) {
    job_.loss_percent = below(2) * below(6);
    job_.max_delay_seconds = below(2) * 0.04;
    job_.is_cut = [this](int from, int to) {
      return std::ranges::any_of(faults_,
                                 [&](const ScheduledFault& fault) { return is_on(fault) && cuts(fault, from, to); });
    };
    const bool ends = below(3) == 0;
    const double start = job_.now() + between(0, 1);
    for (int count = 1 + below(2); count > 0; --count) {
      auto kind = static_cast<ScheduledFault::Kind>(job_.hosts() > 1 ? below(ends ? 7 : 8) : 5 + below(ends ? 2 : 3));
      const int rank = below(job_.size());
      const int other_host = job_.hosts() > 1 ? (job_.host_of(rank) + 1 + below(job_.hosts() - 1)) % job_.hosts() : 0;
      const double begin = start + (faults_.empty() ? 0 : between(0, ends ? 1 : kLimit));
      faults_.push_back({kind, rank, other_host, begin, ends ? start + between(1, 0.9 * kLimit) : kForEver});
    }
    // A flap: the fault is back once the job has had time to go on.
    if (ends && below(2) == 0) {
      ScheduledFault again = faults_.front();
      const double shift = 2 * kLimit + between(0, 1);
      again.start += shift;
      again.end += shift;
      faults_.push_back(again);
    }
    must_end_ = !ends;
  }

  void play_and_check() {
    const double end = job_.now() + (must_end_ ? 6 : faults_.back().start > kLimit ? 4.5 : 2.5) * kLimit;
    while (job_.now() < end && !all_have_ended()) {
      apply_faults();
      job_.run_for(0.02);
    }
    if (!must_end_) {
      EXPECT_TRUE(job_.reports.empty()) << "a false alarm: " << job_.reports[0].text;
      return;
    }
    EXPECT_TRUE(all_have_ended()) << "a hang";
    bool is_named = false;
    for (const SimulatedJob::Report& report : job_.reports) {
      if (!reaches_the_launcher(report)) continue;
      check(report);
      is_named = is_named || !report.verdict.culprits.empty();
    }
    const auto has_survivor = [&] {
      for (int rank = 0; rank < job_.size(); ++rank) {
        if (job_.host_of(rank) == 0 && job_[rank].exit_code) return true;
      }
      return false;
    };
    EXPECT_TRUE(is_named || !has_survivor() || !all_reach_the_launcher()) << "nobody is named";
  }

 private:
  int below(int count) { return static_cast<int>(random_() % static_cast<unsigned>(count)); }
  double between(double minimum, double maximum) { return minimum + (maximum - minimum) * below(1000) / 1000; }

  // Most are small, which is quick, and where a fault leaves the fewest witnesses.
  SimulatedJob make_job(unsigned seed) {
    const int ranks = seed % 500 == 499 ? 4096 : 2 + below(below(20) == 0 ? 300 : 12);
    return SimulatedJob(ranks, seed, std::max(1 + below(4), ranks / 64));
  }

  bool is_on(const ScheduledFault& fault) const { return job_.now() >= fault.start && job_.now() < fault.end; }

  bool cuts(const ScheduledFault& fault, int from, int to) const {
    using enum ScheduledFault::Kind;
    const int host = job_.host_of(fault.rank);
    const bool comes = to == host && from != host;
    const bool goes = from == host && to != host;
    const bool is_of_the_pair = from == fault.other_host || to == fault.other_host;
    return (fault.kind == cut && (comes || goes)) || (fault.kind == deaf && comes) || (fault.kind == mute && goes) ||
           (fault.kind == one_way && comes && is_of_the_pair) ||
           (fault.kind == pair && (comes || goes) && is_of_the_pair);
  }

  // A link that is back carries nothing until TCP tries again, which it does after 0.2 s, 0.4 s more, and so on.
  static double holds_until(const ScheduledFault& fault) {
    if (!fault.is_of_links() || fault.end == kForEver) return fault.end;
    return fault.start + 0.2 * (std::exp2(std::ceil(std::log2((fault.end - fault.start) / 0.2 + 1))) - 1);
  }

  void apply_faults() {
    using enum ScheduledFault::Kind;
    const double now = job_.now();
    const auto holds = [&](const ScheduledFault& fault) { return now >= fault.start && now < holds_until(fault); };
    const bool is_held = std::ranges::any_of(faults_, holds);
    if (std::exchange(was_held_, is_held) != is_held) is_held ? job_.hold_up() : job_.stop_holding_up();
    for (const ScheduledFault& fault : faults_) job_[fault.rank].frozen = false;
    for (const ScheduledFault& fault : faults_) {
      SimulatedJob::Rank& rank = job_[fault.rank];
      if (fault.kind == pause && is_on(fault)) rank.frozen = true;
      if (fault.kind == kill && is_on(fault)) rank.killed = true;
      if (fault.kind != stall) continue;
      if (is_on(fault) && stalled_.insert(&fault).second) rank.stop(/*waits=*/false);
      if (!is_on(fault) && stalled_.erase(&fault) > 0 && is_held) rank.stop(/*waits=*/true);
    }
  }

  bool all_have_ended() {
    for (int rank = 0; rank < job_.size(); ++rank) {
      if (!job_[rank].frozen && !job_[rank].is_gone()) return false;
    }
    return true;
  }

  // The launcher is on the first host, and takes the first report that gets there. Later ones name ranks that have
  // left.
  bool reaches_the_launcher(const SimulatedJob::Report& report) {
    const auto is_heard = [&](const SimulatedJob::Report& one) {
      return std::ranges::none_of(faults_, [&](const ScheduledFault& fault) {
        return one.time >= fault.start && cuts(fault, job_.host_of(one.reporter), 0);
      });
    };
    const auto first = std::ranges::find_if(job_.reports, is_heard);
    return first != job_.reports.end() && &*first == &report;
  }

  bool all_reach_the_launcher() const {
    return std::ranges::none_of(faults_, [&](const ScheduledFault& fault) {
      return fault.is_of_links() && (job_.host_of(fault.rank) == 0 || fault.other_host == 0);
    });
  }

  void check(const SimulatedJob::Report& report) {
    EXPECT_GE(report.time - faults_.front().start, kLimit - 0.1) << "too early: " << report.text;
    for (const int culprit : report.verdict.culprits) {
      const int host = job_.host_of(culprit);
      const auto is_its = [&](const ScheduledFault& fault) {
        if (!fault.is_of_links()) return fault.rank == culprit;
        // Any host is the far end of a link of one that has lost them all. That is an excuse only if no third host can
        // tell.
        const int own = job_.host_of(fault.rank);
        if (fault.kind <= ScheduledFault::Kind::mute)
          return host == own || own == 0 || job_.hosts() == 2 || faults_.size() > 1;
        return host == own || host == fault.other_host;
      };
      ASSERT_TRUE(std::ranges::any_of(faults_, is_its))
          << "rank " << culprit << " is healthy: " << report.text << describe();
    }
  }

  std::string describe() const {
    std::ostringstream text;
    for (const ScheduledFault& fault : faults_) {
      text << "\nkind " << static_cast<int>(fault.kind) << " at rank " << fault.rank << " of host"
           << job_.host_of(fault.rank) << " with host" << fault.other_host << " from " << fault.start;
    }
    return text.str();
  }

  std::mt19937 random_;
  SimulatedJob job_;
  std::vector<ScheduledFault> faults_;
  std::set<const ScheduledFault*> stalled_;
  bool must_end_ = false;
  bool was_held_ = false;
};

TEST(WatchSchedules, EndWithNoWrongNameAndNoFalseAlarm) {
  unsigned count = 300;
  unsigned first = 0;
  if (const char* const given = std::getenv("LOCKSTEP_SCHEDULES")) {
    char colon = 0;
    std::istringstream(given) >> count >> colon >> first;
  }
  for (unsigned seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("LOCKSTEP_SCHEDULES=1:" + std::to_string(seed));
    Schedule(seed).play_and_check();
  }
}

}  // namespace
}  // namespace lockstep

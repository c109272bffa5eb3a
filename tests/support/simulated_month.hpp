#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <utility>

#include "launch/restart_policy.hpp"
#include "train/checkpoint_schedule.hpp"

namespace lockstep {

/// A cluster's ways of failing, and what a job's recovery costs on it. Times are in seconds.
struct ClusterModel {
  static constexpr double kDay = 86400;

  int hosts = 4;
  int min_ranks = 1;
  double seconds_between_faults = 180 * kDay;  ///< Of one host. Half kill a rank, and half take the host away.
  double repair_seconds = 3600;                ///< The mean.
  double seconds_between_outages = 10 * kDay;  ///< Of the switch, each for up to `max_outage_seconds`.
  double max_outage_seconds = 300;
  bool has_flapping_host = false;  ///< The last one, which is up for a minute and down for a minute, on average.
  double detection_seconds = 30;
  double start_seconds = 60;
  double checkpoint_seconds = 10;
};

/// Runs the real `RestartPolicy` and `CheckpointSchedule` through 30 days of seeded faults, with one rank on each host.
/// The first host has the launcher, and is never lost.
class SimulatedMonth {
 public:
  struct Report {
    RestartPolicy::Action ending = RestartPolicy::Action::launch;  ///< Anything else ended the job early.
    bool could_have_continued = false;                             ///< At that time, by the hosts that were up.
    double goodput = 0;
    int faults = 0;
    int pauses = 0;
  };

  SimulatedMonth(const ClusterModel& model, std::uint64_t seed)
      : model_(model), random_(seed), policy_(make_roster(model.hosts), {.min_ranks = model.min_ranks}) {
    fault_at_ = after(model.seconds_between_faults / model.hosts);
    outage_at_ = after(model.seconds_between_outages);
    if (model.has_flapping_host && model.hosts > 1) flap_at_ = after(kFlapSeconds);
  }

  Report run() {
    while (now_ < kMonth) {
      const RestartPolicy::Action action = policy_.next(now_);
      if (action == RestartPolicy::Action::launch) {
        run_attempt();
      } else if (action == RestartPolicy::Action::wait) {
        pass_until(now_ + 1);
        probe({});
      } else {
        report_.ending = action;
        // A host that came back too lately for a probe to have found it does not count.
        report_.could_have_continued = model_.hosts - hosts_down_since(now_ - 60) >= model_.min_ranks;
        break;
      }
    }
    report_.goodput /= now_;
    return report_;
  }

 private:
  static constexpr double kMonth = 30 * ClusterModel::kDay;
  static constexpr double kNever = std::numeric_limits<double>::infinity();
  static constexpr double kFlapSeconds = 60;

  static Roster make_roster(int count) {
    HostList hosts;
    for (int host = 0; host < count; ++host) hosts.push_back({std::to_string(host)});
    return {hosts, count, std::nullopt};
  }

  double after(double mean_seconds) { return now_ + std::exponential_distribution(1 / mean_seconds)(random_); }

  bool is_down(const std::string& host) const {
    const auto back_at = back_at_.find(host);
    return (host != "0" && now_ < switch_back_at_) || (back_at != back_at_.end() && now_ < back_at->second);
  }

  int hosts_down_since(double time) const {
    if (switch_back_at_ > time) return model_.hosts - 1;
    return static_cast<int>(std::ranges::count_if(back_at_, [&](const auto& entry) { return entry.second > time; }));
  }

  /// Lets faults happen up to `time`, or until one hits the `running` hosts, which it returns.
  std::vector<std::string> pass_until(double time, const Allocation& running = {}) {
    while (true) {
      now_ = std::min(std::min(time, fault_at_), std::min(outage_at_, flap_at_));
      std::vector<std::string> hit;
      if (now_ == outage_at_) {
        switch_back_at_ = now_ + std::uniform_real_distribution(0.0, model_.max_outage_seconds)(random_);
        outage_at_ = after(model_.seconds_between_outages);
        for (const HostSlots& host : running.hosts) hit.push_back(host.name);
        std::erase(hit, "0");
        if (!hit.empty()) return hit;
        continue;
      }
      std::string host = std::to_string(now_ == flap_at_ ? model_.hosts - 1 : random_() % model_.hosts);
      if (now_ == flap_at_) {
        const double back_at = back_at_[host] = after(kFlapSeconds);
        flap_at_ = back_at + after(kFlapSeconds) - now_;
      } else if (now_ == fault_at_) {
        fault_at_ = after(model_.seconds_between_faults / model_.hosts);
        if (host != "0" && random_() % 2 == 0) back_at_[host] = after(model_.repair_seconds);
      } else {
        return {};
      }
      if (running.has(host)) return {host};
    }
  }

  void probe(const Allocation& running) {
    if (running.ranks == model_.hosts) return;
    for (const std::string& host : policy_.roster().due_for_probe(running.hosts, now_))
      policy_.roster().record_probe(host, !is_down(host), now_);
  }

  void fail(std::vector<std::string> culprits) {
    pass_until(now_ + model_.detection_seconds);
    Fault fault{.culprits = std::move(culprits)};
    for (const std::string& host : fault.culprits) {
      if (is_down(host)) fault.unreachable.insert(host);
    }
    policy_.record_fault(fault, now_);
    ++report_.faults;
  }

  void run_attempt() {
    const Allocation& running = policy_.allocation();
    std::vector<std::string> hit;
    for (const HostSlots& host : running.hosts) {
      if (is_down(host.name)) hit.push_back(host.name);
    }
    if (hit.empty()) hit = pass_until(now_ + model_.start_seconds, running);
    if (!hit.empty()) return fail(std::move(hit));
    policy_.record_training({});

    CheckpointSchedule schedule({}, /*expected_seconds=*/0, now_);
    while (now_ < kMonth) {
      const double start = now_;
      hit = pass_until(schedule.due_at(/*is_writing=*/false), running);
      if (!hit.empty()) return fail(std::move(hit));
      const double trained = now_ - start;
      probe(running);
      const bool pauses = running.ranks < model_.hosts && policy_.wants_pause(now_);
      hit = pass_until(now_ + model_.checkpoint_seconds, running);
      if (!hit.empty()) return fail(std::move(hit));
      schedule.begin(now_);
      schedule.measure(model_.checkpoint_seconds);
      policy_.record_checkpoint();
      report_.goodput += trained;
      if (pauses) return void(++report_.pauses);
    }
  }

  ClusterModel model_;
  std::mt19937_64 random_;
  RestartPolicy policy_;
  double now_ = 0;
  double fault_at_ = kNever;
  double outage_at_ = kNever;
  double flap_at_ = kNever;
  double switch_back_at_ = -kNever;
  std::map<std::string, double> back_at_;
  Report report_;
};

}  // namespace lockstep

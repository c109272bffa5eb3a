#include "launch/host_monitor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr double kMinPatienceSeconds = 4;
constexpr double kMaxPatienceSeconds = 60;

}  // namespace

HostMonitor::HostMonitor(const Plan& plan, Roster& roster, Relay& relay)
    : plan_(plan), roster_(roster), relay_(relay), probes_(plan) {
  look_for({});
  probes_.set_patience(std::clamp(plan.job.startup_timeout_seconds / 6, kMinPatienceSeconds, kMaxPatienceSeconds));
}

void HostMonitor::record_start(double seconds) {
  probes_.set_patience(std::clamp(2 * seconds, kMinPatienceSeconds, kMaxPatienceSeconds));
}

void HostMonitor::look_for(std::vector<std::string> files) {
  files.insert(files.begin(), plan_.command.front());
  probes_.look_for(files);
}

// A file is taken once it has been the same for a second, so that one which is half written removes no host.
void HostMonitor::follow_hostfile() {
  const double now = now_seconds();
  if (plan_.hostfile.empty() || now - hostfile_read_at_ < 1) return;
  hostfile_read_at_ = now;
  std::error_code missing;
  if (!std::filesystem::is_regular_file(plan_.hostfile, missing)) return;
  HostList hosts;
  std::string problem;
  try {
    hosts = read_hostfile(plan_.hostfile);
  } catch (const Error& error) {
    problem = error.what();
  }
  const bool is_steady = std::exchange(hostfile_, {hosts, problem}) == std::pair(hosts, problem);
  const bool was_steady = std::exchange(hostfile_is_steady_, is_steady);
  if (!is_steady || was_steady) return;
  problem.empty() ? roster_.relist(hosts, now) : relay_.say("warning: the hosts stay as they are: " + problem);
}

void HostMonitor::serve(const Allocation& running) {
  follow_hostfile();
  const double now = now_seconds();
  for (const std::string& host : roster_.due_for_probe(running.hosts, now)) probes_.start(host);
  for (const auto& [host, problem] : probes_.collect()) {
    const std::string before = std::exchange(answers_[host], {problem, now}).problem;
    if (running.has(host)) continue;
    roster_.record_probe(host, problem.empty(), now);
    if (!problem.empty() && problem != before) relay_.say(fmt::format("leaving out {}, which {}", host, problem));
  }
}

void HostMonitor::suspect(const HostNames& hosts) {
  for (const std::string& host : hosts) probes_.start(host);
}

bool HostMonitor::has_answered(const std::string& host, double since) const {
  return answers_.contains(host) && answers_.at(host).seconds >= since;
}

HostNames HostMonitor::known_unfit(const HostNames& hosts, double since) const {
  HostNames unfit;
  for (const std::string& host : hosts) {
    if (has_answered(host, since) && !answers_.at(host).problem.empty()) unfit.insert(host);
  }
  return unfit;
}

HostNames HostMonitor::find_unfit(const HostNames& hosts, double since, const std::function<bool()>& wait) {
  for (const std::string& host : hosts) {
    if (!has_answered(host, since)) probes_.start(host);
  }
  const auto is_known = [&](const std::string& host) { return has_answered(host, since); };
  while (!std::ranges::all_of(hosts, is_known) && wait()) continue;
  return known_unfit(hosts, since);
}

std::vector<std::string> HostMonitor::describe_absent(const Allocation& running) const {
  const double now = now_seconds();
  std::vector<std::string> phrases;
  for (const Roster::Entry& host : roster_.entries()) {
    if (running.has(host.name) || !host.is_listed) continue;
    if (!known_unfit({host.name}, 0).empty()) {
      phrases.push_back(host.name + " " + answers_.at(host.name).problem);
    } else if (host.cooldown_until > now) {
      phrases.push_back(
          fmt::format("{} is in cooldown for {}", host.name, format_seconds(std::ceil(host.cooldown_until - now))));
    }
  }
  return phrases;
}

}  // namespace lockstep

#include "launch/host_probes.hpp"

#include <poll.h>

#include <csignal>

#include "core/clock.hpp"
#include "launch/mpirun_line.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsToReachAHost = 4;

}  // namespace

HostProbes::Probe::Probe(const Invocation& call)
    : keeper(call, /*takes_standard_output=*/true), deadline(now_seconds() + kSecondsToReachAHost) {}

HostProbes::HostProbes(Plan plan) : plan_(std::move(plan)) { plan_.command = {"true"}; }

void HostProbes::start(const std::set<std::string>& hosts) {
  forget();
  started_at_ = now_seconds();
  add(hosts);
}

void HostProbes::add(const std::set<std::string>& hosts) {
  for (const std::string& host : hosts) probes_.try_emplace(host, mpirun_line(plan_, {{host, 1}}, 1));
}

// An mpirun that hangs would take seconds over SIGTERM.
void HostProbes::forget() {
  for (auto& [host, probe] : probes_) probe.keeper.signal_mpirun(SIGKILL);
  probes_.clear();
}

std::set<std::string> HostProbes::find_unreachable(const std::set<std::string>& hosts, double fresh_seconds) {
  if (now_seconds() - started_at_ > fresh_seconds) forget();
  add(hosts);
  std::set<std::string> unreachable;
  for (const std::string& host : hosts) {
    Probe& probe = probes_.at(host);
    pollfd end{probe.keeper.end_event(), POLLIN};
    const bool in_time = poll(&end, 1, std::max(0, static_cast<int>(1000 * (probe.deadline - now_seconds())))) > 0;
    if (!in_time || probe.keeper.wait() != 0) unreachable.insert(host);
  }
  forget();
  return unreachable;
}

}  // namespace lockstep

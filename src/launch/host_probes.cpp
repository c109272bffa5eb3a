#include "launch/host_probes.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "core/clock.hpp"
#include "core/text.hpp"
#include "launch/mpirun_line.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxProbesAtOnce = 64;

// It exits with 0 in any case, since mpirun takes seconds over any other code.
constexpr std::string_view kLacks = "lockstep: this host lacks ";
constexpr const char* kLookForFiles = R"(for file; do [ -e "$file" ] || { printf '%s\n' "$0$file"; exit; }; done)";

std::string find_problem(Keeper& ended) {
  if (ended.wait() != 0) return "cannot be reached";
  std::array<char, 1 << 14> bytes;
  const std::string_view output(bytes.data(), std::max<ssize_t>(read(ended.output(), bytes.data(), bytes.size()), 0));
  const std::size_t start = output.find(kLacks);
  return start == output.npos ? "" : "lacks " + printable(split(output.substr(start + kLacks.size()), '\n').front());
}

}  // namespace

HostProbes::Probe::Probe(const Invocation& call, double patience_seconds)
    : keeper(call, /*takes_standard_output=*/true), deadline(now_seconds() + patience_seconds) {}

HostProbes::HostProbes(Plan plan) : plan_(std::move(plan)) {}

// An mpirun that hangs would take seconds over SIGTERM.
HostProbes::~HostProbes() {
  for (auto& [host, probe] : probes_) probe.keeper.signal_mpirun(SIGKILL);
}

void HostProbes::look_for(const std::vector<std::string>& files) {
  plan_.command = {"sh", "-c", kLookForFiles, std::string(kLacks)};
  plan_.command.insert(plan_.command.end(), files.begin(), files.end());
}

void HostProbes::start(const std::string& host) {
  if (!probes_.contains(host) && std::ranges::count(queued_, host) == 0) queued_.push_back(host);
}

HostProbes::Answers HostProbes::collect() {
  Answers answers;
  for (auto& [host, probe] : probes_) {
    pollfd end{probe.keeper.end_event(), POLLIN};
    if (poll(&end, 1, 0) > 0) {
      answers[host] = find_problem(probe.keeper);
    } else if (now_seconds() > probe.deadline) {
      probe.keeper.signal_mpirun(SIGKILL);
    }
  }
  for (const auto& answer : answers) probes_.erase(answer.first);
  for (; !queued_.empty() && probes_.size() < kMaxProbesAtOnce; queued_.pop_front())
    probes_.try_emplace(queued_.front(), mpirun_line(plan_, {{queued_.front(), 1}}, 1), patience_seconds_);
  return answers;
}

}  // namespace lockstep

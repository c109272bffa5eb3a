#include "doctor/nccl_trial.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <set>

#include "cluster/runtime.hpp"
#include "comm/known_answer.hpp"
#include "comm/nccl/nccl.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "core/file_descriptor.hpp"
#include "core/process_status.hpp"
#include "core/text.hpp"
#include "doctor/cuda_driver.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kTrialFloats = std::size_t{1} << 20;
constexpr std::string_view kJoinedMark = "lockstep trial has joined";
constexpr std::string_view kVerdictMark = "lockstep trial: ";
constexpr std::string_view kRight = "right";
constexpr std::string_view kStuck = "stuck";

struct Orders {
  NcclId id;
  int rank;
  int ranks;
  int gpu;
};

pid_t spawn_child(int input, int output, std::vector<std::string> environment) {
  // The first of two settings counts. NCCL logs to standard output unless it is given a file.
  environment.insert(environment.end(), {"NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,P2P,SHM,NET"});
  std::vector<char*> settings;
  for (std::string& setting : environment) settings.push_back(setting.data());
  for (char** setting = environ; *setting != nullptr; ++setting) {
    if (!std::string_view(*setting).starts_with("NCCL_DEBUG")) settings.push_back(*setting);
  }
  settings.push_back(nullptr);
  std::array<const char*, 4> words{"lockstep", "doctor", kNcclTrialArgument, nullptr};
  posix_spawn_file_actions_t files{};
  require_call((errno = posix_spawn_file_actions_init(&files)) == 0, "prepare the NCCL trial");
  const std::unique_ptr<posix_spawn_file_actions_t, int (*)(posix_spawn_file_actions_t*)> owner(
      &files, posix_spawn_file_actions_destroy);
  for (const auto& [from, to] : {std::pair(input, 0), std::pair(output, 1), std::pair(output, 2)}) {
    require_call((errno = posix_spawn_file_actions_adddup2(&files, from, to)) == 0, "prepare the NCCL trial");
  }
  pid_t child = 0;
  errno = posix_spawn(&child, "/proc/self/exe", &files, nullptr, const_cast<char**>(words.data()), settings.data());
  require_call(errno == 0, "start the NCCL trial");
  return child;
}

std::string contents_of(int file) {
  struct stat status{};
  require_call(fstat(file, &status) == 0, "read the NCCL trial's output");
  std::string text(status.st_size, '\0');
  require_call(pread(file, text.data(), text.size(), 0) >= 0, "read the NCCL trial's output");
  return text;
}

std::string verdict_in(std::string_view log) {
  const std::size_t mark = log.rfind(kVerdictMark);
  if (mark == std::string_view::npos) return "";
  return std::string(split(log.substr(mark + kVerdictMark.size()), '\n').front());
}

// Joining gets at least the time that training would give it, since the doctor's own start-up is allowed less.
double seconds_to_join(const JobOptions& options) {
  if (options.startup_timeout_seconds == 0) return 0;
  return std::max(options.startup_timeout_seconds, JobOptions().startup_timeout_seconds);
}

// Gives the child's verdict and its log. A child that is done lives on until all are, since peers map its memory.
std::pair<std::string, std::string> run_child(Job& job, const Orders& orders, std::vector<std::string> environment) {
  job.phase("trying an all-reduce through NCCL");
  const FileDescriptor input(memfd_create("orders", MFD_CLOEXEC));
  const FileDescriptor output(memfd_create("log", MFD_CLOEXEC));
  require_call(input && output, "create the NCCL trial's files");
  require_call(pwrite(input.get(), &orders, sizeof orders, 0) == sizeof orders, "write the NCCL trial's orders");
  const pid_t child = spawn_child(input.get(), output.get(), std::move(environment));
  const JobOptions& options = job.runtime().options();
  double since = now_seconds();
  bool joined = false;
  std::string verdict;
  while (verdict.empty()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    job.progress();
    siginfo_t end{};
    require_call(waitid(P_PID, child, &end, WEXITED | WNOHANG | WNOWAIT) == 0, "wait for the NCCL trial");
    const std::string log = contents_of(output.get());
    verdict = verdict_in(log);
    if (!joined && log.find(kJoinedMark) != std::string::npos) std::tie(joined, since) = std::pair(true, now_seconds());
    const double limit = joined ? options.timeout_seconds : seconds_to_join(options);
    if (verdict.empty() && end.si_pid != 0) {
      verdict = end.si_code == CLD_EXITED ? fmt::format("its process exited with {}", end.si_status)
                                          : "its process died of " + name_signal(end.si_status);
    }
    if (verdict.empty() && limit > 0 && now_seconds() > since + limit) verdict = kStuck;
  }
  job.barrier("the end of NCCL's trial");
  require_call(kill(child, SIGKILL) == 0 && waitpid(child, nullptr, 0) == child, "end the NCCL trial");
  return {verdict, contents_of(output.get())};
}

}  // namespace

std::vector<std::string> transports_in(std::string_view log) {
  constexpr std::string_view kVia = " via ";
  std::set<std::string> names;
  for (const std::string_view line : split(log, '\n')) {
    const std::size_t via = line.find(kVia, line.find("Channel"));
    if (via == std::string_view::npos) continue;
    // "NET/IB/0/GDRDMA": what follows the second part differs from channel to channel.
    const std::string_view name = split(line.substr(via + kVia.size()), ' ').front();
    names.emplace(name.substr(0, name.find('/', name.find('/') + 1)));
  }
  return {names.begin(), names.end()};
}

NcclTrial hold_nccl_trial(Job& job, int gpu, std::vector<std::string> environment) {
  const auto [verdict, log] = run_child(job, {share_nccl_id(job), job.rank(), job.size(), gpu}, std::move(environment));
  std::string own_transports;
  for (const std::string& name : transports_in(log)) own_transports += fmt::format("Channel via {}\n", name);
  const std::vector<std::string> names =
      transports_in(fmt::format("{}", fmt::join(job.all_gather_text(own_transports, "NCCL's transports"), "")));
  NcclTrial outcome{names.empty() ? "a transport that NCCL did not name"
                                  : fmt::format("{}", fmt::join(names, " and "))};
  for (int rank = 0; const std::string& theirs : job.all_gather_text(verdict, "the verdicts on NCCL")) {
    if (theirs == kStuck) outcome.stuck = true;
    if (theirs != kStuck && theirs != kRight && outcome.error.empty()) {
      std::tie(outcome.error, outcome.error_rank) = std::pair(theirs, rank);
    }
    ++rank;
  }
  return outcome;
}

void run_nccl_trial() {
  Orders orders{};
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || pread(STDIN_FILENO, &orders, sizeof orders, 0) != sizeof orders) {
    say(fmt::format("error: {} is for the doctor's own use", kNcclTrialArgument));
    _exit(exit_code_of(FailureKind::input));
  }
  static_cast<void>(std::setvbuf(stdout, nullptr, _IONBF, 0));  // At worst a stuck trial's transport goes unnamed.
  std::string verdict(kRight);
  try {
    if (!why_no_nccl().empty()) throw Error(FailureKind::internal, why_no_nccl());
    const KnownAnswer known(DataType::float32, ReduceOp::sum, orders.rank, orders.ranks);
    std::vector<float> values(kTrialFloats);
    known.fill(std::as_writable_bytes(std::span(values)));
    visit_on_gpu(orders.gpu, values, [&](std::span<float> there, const std::function<bool()>& stream_is_idle) {
      try_lone_nccl_sum(orders.id, orders.rank, orders.ranks, there, [] { say(kJoinedMark); }, stream_is_idle);
    });
    const std::size_t wrong = known.count_wrong(std::as_bytes(std::span(values)));
    if (wrong > 0) verdict = format_count(wrong, "element") + " came out wrong";
  } catch (const std::exception& error) {
    verdict = error.what();
  }
  if (!print_line(fmt::format("{}{}", kVerdictMark, verdict))) _exit(exit_code_of(FailureKind::storage));
  for (;;) pause();
}

}  // namespace lockstep

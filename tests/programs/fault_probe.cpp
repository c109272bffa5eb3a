// fault-probe BEHAVIOUR TIMEOUT_SECONDS: a user's loop of all-reduces, with a mistake that a user could make in step 6.

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cluster/runtime.hpp"
#include "comm/mpi_collective.hpp"
#include "core/process_status.hpp"
#include "lockstep/job.hpp"

// Not in an unnamed namespace, so that a stack trace can name it.
[[gnu::noinline]] void crash_in_user_code() {
  if (std::raise(SIGSEGV) != 0) throw std::runtime_error("cannot raise SIGSEGV");
}

namespace lockstep {
namespace {

constexpr std::uint64_t kSteps = 10;
constexpr std::uint64_t kStepsBeforeFault = 5;

void rest(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

void crash_the_watchdog() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    const int id = std::stoi(thread.path().filename());
    const auto status = read_process_status(id);
    if (!status || status->name != "watchdog") continue;
    if (tgkill(getpid(), id, SIGSEGV) != 0) throw std::runtime_error("cannot send SIGSEGV");
  }
  rest(60);
}

// Shows that ThreadSanitizer is listening.
void race() {
  static volatile int shared = 0;
  const std::jthread other([] { shared = shared + 1; });
  shared = shared + 1;
}

// Rank 2 takes one message and dies. Rank 1 goes on sending, before its MPI has seen the connection close.
void send_to_the_dead(Job& job) {
  for (const char byte = 0;; rest(0.1))
    check_mpi(MPI_Send(&byte, 1, MPI_CHAR, 2, 0, job.runtime().world()), "MPI_Send");
}

void receive_and_die(Job& job) {
  char byte = 0;
  check_mpi(MPI_Recv(&byte, 1, MPI_CHAR, 1, 0, job.runtime().world(), MPI_STATUS_IGNORE), "MPI_Recv");
  kill(getpid(), SIGKILL);
}

void misbehave(Job& job, std::string_view behaviour, double timeout_seconds, std::vector<float>& values) {
  if (behaviour == "exit") {
    std::exit(0);
  } else if (behaviour == "throw") {
    throw std::runtime_error("the \"probe\" gave up");
  } else if (behaviour == "crash") {
    crash_in_user_code();
  } else if (behaviour == "crash-watchdog") {
    crash_the_watchdog();
  } else if (behaviour == "die") {
    receive_and_die(job);
  } else if (behaviour == "send") {
    send_to_the_dead(job);
  } else if (behaviour == "stall") {
    rest(60);
  } else if (behaviour == "race") {
    race();
  } else if (behaviour == "barrier") {
    job.barrier("a barrier of its own");
  } else if (behaviour == "resize") {
    values.resize(2 * values.size());
  } else if (behaviour == "hesitate") {
    rest(timeout_seconds * 0.7);
  } else if (behaviour == "crawl") {
    for (int i = 0; i < 25; ++i) {
      rest(timeout_seconds / 10);
      job.progress();
    }
  } else if (behaviour != "behave") {
    throw std::invalid_argument("unknown behaviour");
  }
}

Result work(Job& job, std::string_view behaviour, double timeout_seconds) {
  const std::unique_ptr<Collective> collective = make_mpi_collective(job);
  std::vector<float> values(100);
  job.phase("probing");
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    job.runtime().activity().begin_step(step, 0);
    if (step == kStepsBeforeFault && behaviour == "finish") break;
    if (step == kStepsBeforeFault) misbehave(job, behaviour, timeout_seconds, values);
    collective->await(collective->all_reduce(sum_in_place(values), "summing"));
  }
  return {.steps = kSteps};
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const double timeout_seconds = std::strtod(argv[2], nullptr);
  return lockstep::run_job({.timeout_seconds = timeout_seconds, .json = true},
                           [&](lockstep::Job& job) { return lockstep::work(job, argv[1], timeout_seconds); });
}

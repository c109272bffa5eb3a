// What the watchdog costs a job: mpirun -n 2 watchdog-bench

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <thread>

#include "cluster/runtime.hpp"
#include "core/clock.hpp"

namespace lockstep {
namespace {

template <class Call>
double nanoseconds_a_call(Call call) {
  constexpr int kCalls = 200'000;
  std::array<double, 9> rounds{};
  for (double& nanoseconds : rounds) {
    const double start = now_seconds();
    for (int i = 0; i < kCalls; ++i) call();
    nanoseconds = 1e9 * (now_seconds() - start) / kCalls;
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

// While the job's thread sleeps, all the time that the process uses is the watchdog's.
double share_of_a_core() {
  constexpr double kSeconds = 5;
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::duration<double>(kSeconds));
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / kSeconds;
}

Result measure(Job& job) {
  const double collective =
      nanoseconds_a_call([&] { job.runtime().blocking("all-reduce of the gradients", 4, [] {}); });
  const double phase = nanoseconds_a_call([&] { job.phase("the backward pass"); });
  job.note(fmt::format("a collective: {:.0f} ns; a phase: {:.0f} ns; the thread: {:.3f}% of a core", collective, phase,
                       100 * share_of_a_core()));
  return {};
}

}  // namespace
}  // namespace lockstep

int main() { return lockstep::run_job({}, lockstep::measure); }

// Makes a rank slower, as an older or a busy host would be. LD_PRELOAD loads it into each rank, and then:
//
//   SLOW_TIMES=2 SLOW_RANK=1        rank 1 works at half speed
//   SLOW_TIMES=3 SLOW_RANK=random   one rank at a time works at a third, and each quarter second draws which
//
// A timer interrupts the rank's main thread every 2 ms, and it spins for its share of that. Sleeping would add the
// time that a core takes to wake.

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <string_view>

#include "kernels/random.hpp"

namespace {

constexpr long kPeriodNs = 2'000'000;
constexpr long kTurnNs = 250'000'000;

long own_rank = 0;
long ranks = 1;
long slow_rank = -1;  // Or drawn.
long pause_ns = 0;

long number_in(const char* variable, long otherwise) {
  const char* const text = std::getenv(variable);
  return text == nullptr || std::string_view(text) == "random" ? otherwise : std::strtol(text, nullptr, 10);
}

long clock_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// All ranks of a machine have one clock, and so draw the same rank.
void pause_if_slow(int /*signal*/) {
  const long now_ns = clock_ns();
  const long slow = slow_rank >= 0 ? slow_rank : static_cast<long>(lockstep::mix_bits(now_ns / kTurnNs) % ranks);
  while (own_rank == slow && clock_ns() < now_ns / kPeriodNs * kPeriodNs + pause_ns) continue;
}

__attribute__((constructor)) void start_timer() {
  own_rank = number_in("OMPI_COMM_WORLD_RANK", 0);
  ranks = number_in("OMPI_COMM_WORLD_SIZE", 1);
  slow_rank = number_in("SLOW_RANK", -1);
  pause_ns = kPeriodNs - kPeriodNs / number_in("SLOW_TIMES", 1);
  if (pause_ns == 0 || (slow_rank >= 0 && slow_rank != own_rank)) return;

  struct sigaction action{};
  action.sa_handler = pause_if_slow;
  action.sa_flags = SA_RESTART | SA_ONSTACK;  // For the reason in lockstep's own traps, which set up that stack.
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGRTMIN;
  event._sigev_un._tid = gettid();
  timer_t timer{};
  const itimerspec each_period{{0, kPeriodNs}, {0, kPeriodNs}};
  if (sigaction(SIGRTMIN, &action, nullptr) != 0 || timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      timer_settime(timer, TIMER_ABSTIME, &each_period, nullptr) != 0)
    std::abort();
}

}  // namespace

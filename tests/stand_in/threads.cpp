// A checked longjmp would refuse to jump between stacks.
#undef _FORTIFY_SOURCE

#include "stand_in/threads.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <span>
#include <utility>

#include "stand_in/race_detector.hpp"
#include "stand_in/settings.hpp"

uint3 threadIdx, blockIdx, gridDim;

namespace stand_in {
namespace {

constexpr unsigned kWarpLanes = 32;
constexpr unsigned kMaxThreads = 256;

enum class Stop { shuffle, barrier, end };

struct Fiber {
  std::jmp_buf context;
  bool has_started;
  Stop stop;
  unsigned shuffles;
  std::array<float, 2> offered;  ///< By turns, since a lane offers its next value before the later ones have read this.
  alignas(64) std::array<std::byte, 48 << 10> stack;
};

// These are static, which tells the race detector that they are no device memory.
std::array<Fiber, kMaxThreads> fibers;
alignas(16) std::array<std::byte, 4096> parameters;  // CUDA's limit.
void (*run_thread)(const void*) = nullptr;
std::jmp_buf scheduler;

// swapcontext would make a system call each time.
void stop_at(Stop stop) {
  fibers[threadIdx.x].stop = stop;
  if (_setjmp(fibers[threadIdx.x].context) == 0) _longjmp(scheduler, 1);
}

void serve_launches() {
  for (;; stop_at(Stop::end)) run_thread(parameters.data());
}

[[gnu::noinline]] void resume(Fiber& fiber) {
  if (_setjmp(scheduler) != 0) return;
  if (std::exchange(fiber.has_started, true)) _longjmp(fiber.context, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
  makecontext(&context, serve_launches, 0);
  setcontext(&context);
}

bool stand_together(std::span<const Fiber> threads) {
  return std::ranges::all_of(threads, [&](const Fiber& fiber) { return fiber.stop == threads.front().stop; });
}

/// Up to the next barrier, or the end.
void run_warp(unsigned first, const Launch& launch, RaceDetector& detector) {
  do {
    for (unsigned thread = first; thread < first + kWarpLanes; ++thread) {
      detector.switch_to(threadIdx.x = thread);
      resume(fibers[thread]);
    }
    if (!stand_together(std::span(fibers).subspan(first, kWarpLanes)))
      fail("the lanes of a warp part in {}", launch.kernel);
  } while (fibers[first].stop == Stop::shuffle);
}

}  // namespace

std::size_t run_grid(const Launch& launch) {
  if (launch.blocks == 0 || launch.threads > kMaxThreads || launch.threads % kWarpLanes != 0 ||
      launch.parameters.size() > parameters.size())
    fail("{} cannot be launched with {} blocks of {} threads", launch.kernel, launch.blocks, launch.threads);
  std::ranges::copy(launch.parameters, parameters.begin());
  run_thread = launch.run_thread;
  gridDim.x = launch.blocks;
  RaceDetector detector(launch.kernel);
  for (blockIdx.x = 0; blockIdx.x < launch.blocks; ++blockIdx.x) {
    detector.begin_block();
    do {
      for (unsigned first = 0; first < launch.threads; first += kWarpLanes) run_warp(first, launch, detector);
      if (!stand_together(std::span(fibers).first(launch.threads)))
        fail("some warps of {} miss a barrier", launch.kernel);
      detector.pass_barrier();
    } while (fibers.front().stop == Stop::barrier);
  }
  return detector.bytes_moved();
}

float shuffle_xor(float value, unsigned distance) {
  const unsigned turn = fibers[threadIdx.x].shuffles++ % 2;
  fibers[threadIdx.x].offered[turn] = value;
  stop_at(Stop::shuffle);
  return fibers[threadIdx.x ^ (distance % kWarpLanes)].offered[turn];
}

void sync_threads() { stop_at(Stop::barrier); }

}  // namespace stand_in

#include "backend/cpu/team.hpp"

#include <omp.h>

#include <cstdint>
#include <exception>

#include "core/error.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace lockstep {
namespace {

// Some microseconds of work: below it, waking the other threads costs more than they save.
constexpr std::size_t kParallelCost = std::size_t{1} << 15;

#if defined(__x86_64__)
using FloatMode = unsigned;
constexpr FloatMode kFlushDenormals = 0x8040;  // MXCSR's FTZ, for results, and DAZ, for operands.
FloatMode float_mode() { return _mm_getcsr(); }
void set_float_mode(FloatMode mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
using FloatMode = std::uint64_t;
constexpr FloatMode kFlushDenormals = FloatMode{1} << 24;  // FPCR's FZ, for both.
FloatMode float_mode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "lockstep flushes denormals on x86-64 and AArch64 only; add this processor here"
#endif

// The threads belong to the program that called us, so they get their own mode back.
class FlushedDenormals {
 public:
  FlushedDenormals() { set_float_mode(saved_ | kFlushDenormals); }
  FlushedDenormals(const FlushedDenormals&) = delete;
  FlushedDenormals& operator=(const FlushedDenormals&) = delete;
  ~FlushedDenormals() { set_float_mode(saved_); }

 private:
  FloatMode saved_ = float_mode();
};

}  // namespace

Team::Team(int threads) : size_(static_cast<std::size_t>(threads)) {
  if (threads < 1) refuse("cannot compute on {} threads; give 1 or more", threads);
}

void Team::run_erased(ParallelLoop loop, const void* body, Call call) const {
  const auto run_part = [&](Range part, std::size_t member) {
    if (part.empty()) return;
    const FlushedDenormals flushed;
    call(body, part, member);
  };
  const Range whole{0, loop.count};
  if (size_ == 1 || loop.count <= loop.unit || loop.count * loop.cost < kParallelCost) return run_part(whole, 0);

  // The parts are the same even if OpenMP grants fewer threads. An exception may not leave the region.
  // Not `omp for`, which allocates in LLVM's runtime.
  std::exception_ptr failure;
#pragma omp parallel num_threads(static_cast<int>(size_))
  for (std::size_t member = omp_get_thread_num(); member < size_; member += omp_get_num_threads()) {
    try {
      run_part(part_of(whole, member, size_, loop.unit), member);
    } catch (...) {
#pragma omp critical(lockstep_team_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lockstep

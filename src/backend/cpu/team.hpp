#pragma once

#include <cstddef>

#include "core/range.hpp"

namespace lockstep {

/// A loop over the indices [0, count).
struct ParallelLoop {
  std::size_t count = 0;
  std::size_t cost = 1;  ///< Of one index, in rough units of one element's pass through a simple vectorised loop.
  std::size_t unit = 1;  ///< A thread's part starts at a multiple of this.
};

/// A matmul's multiply-adds run about this many times faster than a simple loop's elements, if each element
/// that it reads serves as many.
inline constexpr std::size_t kMultiplyAddsPerCost = 8;

/// The threads of one back end. Its large loops run inside `run`.
class Team {
 public:
  explicit Team(int threads);

  std::size_t size() const { return size_; }

  /// Calls `body(part, member)` for parts that cover the loop, with denormals flushed to zero. Calls that run at once
  /// have different members, below `size`. A small loop stays on the caller's thread.
  template <class Body>
  void run_members(ParallelLoop loop, const Body& body) const {
    run_erased(loop, &body, [](const void* erased, Range part, std::size_t member) {
      (*static_cast<const Body*>(erased))(part, member);
    });
  }

  /// Like `run_members`, for a `body(part)` that needs no scratch of its own.
  template <class Body>
  void run(ParallelLoop loop, const Body& body) const {
    run_members(loop, [&](Range part, std::size_t) { body(part); });
  }

 private:
  // Not a std::function, which would allocate.
  using Call = void (*)(const void* body, Range part, std::size_t member);
  void run_erased(ParallelLoop loop, const void* body, Call call) const;

  std::size_t size_;
};

}  // namespace lockstep

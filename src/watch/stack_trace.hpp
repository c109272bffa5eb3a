#pragma once

#include <array>
#include <string>

namespace lockstep {

class StackTrace {
 public:
  /// Takes the calling thread's. That is safe in a signal handler, once it has been done outside one.
  void capture();

  /// A line for each frame outside the innermost `skipped`. Each starts with a newline.
  std::string describe(int skipped) const;

  /// Prints the bare frames on standard error. For a signal handler, since it allocates nothing.
  void print() const;

 private:
  std::array<void*, 24> frames_{};
  int depth_ = 0;
};

}  // namespace lockstep

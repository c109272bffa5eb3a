#pragma once

#include <omp.h>

namespace lockstep {

/// Keeps oneDNN from starting threads of its own, which would not flush denormals. The limit is this thread's alone.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(callers_limit_); }

 private:
  int callers_limit_ = omp_get_max_threads();
};

}  // namespace lockstep

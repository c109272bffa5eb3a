#include "data/text/encoder_pool.hpp"

#include <sched.h>

#include <atomic>
#include <future>

#include "data/text/text_source.hpp"

namespace lockstep {
namespace {

// mpirun may have bound this rank to one core, while the host's other ranks only wait. If the system refuses, the
// thread stays there.
void move_to_core(int core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

}  // namespace

EncoderPool::EncoderPool(const DataSource& source, Monitor& monitor)
    : source_(source),
      monitor_(monitor),
      encoders_(std::max<std::size_t>(source.cores.size(), 1), Encoder(*source.text->tokenizer)) {}

// Indices are taken in order, so all those before a failed one are finished.
void EncoderPool::run(std::size_t count, const std::function<void(std::size_t, Encoder&)>& work) {
  using Failed = std::pair<std::size_t, std::exception_ptr>;
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<Failed>> threads;
  for (std::size_t thread = 0; thread < std::min(size(), count); ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      if (size() > 1) move_to_core(source_.cores[thread]);
      std::size_t index = 0;
      try {
        for (; (index = next++) < count; monitor_.progress()) work(index, encoders_[thread]);
      } catch (...) {
        next = count;
        return Failed(index, std::current_exception());
      }
      return Failed(count, nullptr);
    }));
  }
  Failed first(count, nullptr);
  for (std::future<Failed>& thread : threads) {
    if (Failed own = thread.get(); own.first < first.first) first = std::move(own);
  }
  if (first.second) std::rethrow_exception(first.second);
}

void EncoderPool::show_progress(const std::string& done) {
  if (constexpr double kSecondsBetweenLines = 3; now_seconds() - shown_at_ < kSecondsBetweenLines) return;
  source_.note(fmt::format("tokenizing {}: {} so far", source_.data, done));
  shown_at_ = now_seconds();
}

}  // namespace lockstep

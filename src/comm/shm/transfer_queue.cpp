#include "comm/shm/transfer_queue.hpp"

#include "core/clock.hpp"

namespace lockstep {
namespace {

// The thread sleeps between looks, since it shares a core with the arithmetic.
constexpr auto kPause = std::chrono::microseconds(100);

bool threads_may_call_mpi() {
  int level = 0;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  return level >= MPI_THREAD_SERIALIZED;
}

}  // namespace

TransferQueue::TransferQueue(Runtime& runtime, TransferMachine& machine, int threads)
    : runtime_(runtime), machine_(machine), threads_(threads) {
  if (runtime.layout().hosts.size() > 1) start_thread();
}

void TransferQueue::start_thread() {
  if (background_.joinable() || (runtime_.layout().hosts.size() > 1 && !threads_may_call_mpi())) return;
  background_ = std::jthread([this](const std::stop_token& stop) { work_in_background(stop); });
  runtime_.finish_before_collectives(this, [this] { await_all(); });
}

TransferQueue::~TransferQueue() { runtime_.finish_before_collectives(this, {}); }

Request TransferQueue::add(const Transfer& transfer, std::string_view label) {
  {
    const std::lock_guard lock(added_mutex_);
    entries_.push_back({transfer});
    entries_.back().label.assign(label);
    ++added_;
  }
  if (background_.joinable()) has_work_.notify_one();
  return {this, added_};
}

void TransferQueue::take_up_added() {
  {
    const std::lock_guard lock(added_mutex_);
    current_ = entries_[next_entry_++];
    if (next_entry_ == entries_.size()) entries_.resize(next_entry_ = 0);
  }
  if (runtime_.activity().trace() != nullptr) current_start_seconds_ = now_seconds();
  machine_.start(current_.transfer);
}

bool TransferQueue::try_a_stage(int threads) {
  if (failure_) std::rethrow_exception(failure_);
  if (done_ == added_) return false;
  if (machine_.is_idle()) take_up_added();
  if (!machine_.can_advance()) return false;
  machine_.advance(threads);
  runtime_.activity().advance();
  if (!machine_.is_idle()) return true;
  if (Trace* const trace = runtime_.activity().trace()) {
    trace->add(Track::communication, current_.label.view(), current_start_seconds_, now_seconds());
  }
  ++done_;
  return true;
}

void TransferQueue::await(std::uint64_t ticket) {
  if (done_ >= ticket) return;
  const std::lock_guard lock(machine_mutex_);
  while (done_ < ticket) {
    if (!try_a_stage(threads_)) runtime_.wait_until([&] { return machine_.can_advance(); });
  }
}

void TransferQueue::run(const Transfer& transfer) {
  for (machine_.start(transfer); !machine_.is_idle(); machine_.advance(threads_)) {
    runtime_.wait_until([&] { return machine_.can_advance(); });
  }
  runtime_.activity().advance();
}

bool TransferQueue::finished(std::uint64_t ticket) {
  if (const std::unique_lock lock(machine_mutex_, std::try_to_lock); lock && done_ < ticket) try_a_stage(threads_);
  return done_ >= ticket;
}

void TransferQueue::work_in_background(const std::stop_token& stop) {
  const auto wait_for_work = [&] {
    std::unique_lock lock(added_mutex_);
    return has_work_.wait(lock, stop, [&] { return done_ < added_; });
  };
  while (!stop.stop_requested() && wait_for_work()) {
    {
      const std::lock_guard lock(machine_mutex_);
      try {
        while (try_a_stage(/*threads=*/1)) {
        }
      } catch (...) {
        failure_ = std::current_exception();
        return;
      }
    }
    std::this_thread::sleep_for(kPause);
  }
}

}  // namespace lockstep

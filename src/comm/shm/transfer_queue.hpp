#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/shm/transfer.hpp"

namespace lockstep {

/// Transfers in the order in which they were asked. Whoever waits for one does the work. A thread also does it in the
/// meantime: between hosts, since MPI moves data only inside its calls, and on one host after `start_thread`.
class TransferQueue final : public WorkQueue {
 public:
  TransferQueue(Runtime& runtime, TransferMachine& machine, int threads);
  TransferQueue(const TransferQueue&) = delete;
  TransferQueue& operator=(const TransferQueue&) = delete;
  ~TransferQueue() override;

  /// Starts the background thread, so that transfers continue while this rank computes. Does nothing if it is running,
  /// or if there are several hosts and MPI allows no calls from a second thread.
  void start_thread();

  /// Returns at once.
  Request add(const Transfer& transfer, std::string_view label);

  void await(std::uint64_t ticket);
  void await_all() { await(added_); }

  /// Runs a transfer now, on the caller's thread. The queue is empty.
  void run(const Transfer& transfer);

  bool finished(std::uint64_t ticket) override;

 private:
  struct Entry {
    Transfer transfer;
    Label label;
  };

  void take_up_added();
  bool try_a_stage(int threads);
  void work_in_background(const std::stop_token& stop);

  Runtime& runtime_;
  TransferMachine& machine_;
  int threads_;

  std::mutex added_mutex_;  ///< Held only briefly, so that adding never waits for a stage.
  std::condition_variable_any has_work_;
  std::vector<Entry> entries_;  ///< Those from `next_entry_` on have yet to start. Emptied once all have started.
  std::size_t next_entry_ = 0;
  std::atomic<std::uint64_t> added_ = 0;

  std::mutex machine_mutex_;
  Entry current_;
  double current_start_seconds_ = 0;
  std::exception_ptr failure_;
  std::atomic<std::uint64_t> done_ = 0;

  std::jthread background_;
};

}  // namespace lockstep

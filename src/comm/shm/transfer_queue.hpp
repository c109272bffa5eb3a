#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/shm/transfer.hpp"

namespace lockstep {

/// Transfers in the order in which they were asked. Whoever waits for one does the work. Between hosts a thread also
/// does it in the meantime, since MPI moves data only inside its calls.
class TransferQueue final : public WorkQueue {
 public:
  TransferQueue(Runtime& runtime, TransferMachine& machine, int threads);
  TransferQueue(const TransferQueue&) = delete;
  TransferQueue& operator=(const TransferQueue&) = delete;
  ~TransferQueue() override;

  /// On one host too, so that a rank need not wait until the others come to wait. MPI may not allow it between hosts.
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
  std::vector<Entry> entries_;  ///< Those after `taken_`, behind some that are done with.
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

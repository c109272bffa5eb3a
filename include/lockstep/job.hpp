#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/monitor.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

struct JobOptions {
  double timeout_seconds = 30;           ///< How long a rank may go without advancing; 0 for ever.
  double startup_timeout_seconds = 120;  ///< How long the ranks may take to join; 0 for ever.
  bool json = false;                     ///< Print the result on standard output, on failure too.
  std::string trace;                     ///< A file for a Chrome trace of all ranks; empty for none.
};

class Runtime;

/// This process as one rank of a job. It owns MPI's lifetime, and holds every wait to a deadline.
///
/// A process has one Job, and calls it from the thread that made it. All ranks call the collectives in the same order
/// and with the same label, which reports quote. A job that cannot go on prints one report and ends every rank's
/// process with the failure's exit code.
class Job final : public Monitor {
 public:
  explicit Job(const JobOptions& options = {});
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Finishes the job, or fails it if an exception is leaving its scope.
  ~Job() override;

  int rank() const;
  int size() const;

  void phase(std::string_view name) override;
  void progress() override;

  /// Prints on standard error, on rank 0 alone.
  void note(std::string_view message) const;

  void barrier(std::string_view label);

  /// `bytes` has the same size on all ranks.
  void broadcast(std::span<std::byte> bytes, int root, std::string_view label);

  /// `text` may have any size, and only the root's counts.
  std::string broadcast_text(std::string_view text, int root, std::string_view label);

  /// Each rank's `text`, of any size: on rank 0 alone, or on all.
  std::vector<std::string> gather_text(std::string_view text, std::string_view label);
  std::vector<std::string> all_gather_text(std::string_view text, std::string_view label);

  /// Ends the job on all ranks. An `Error` keeps its kind; anything else is `internal`.
  [[noreturn]] void fail(const std::exception_ptr& error);

  /// Waits for all ranks, and ends MPI. Only `rank`, `size` and `note` may be called afterwards.
  void finish();

  // For the library's own use.
  Job(const JobOptions& options, const std::function<void(Runtime&)>& before_mpi);
  Runtime& runtime() { return *runtime_; }

 private:
  std::unique_ptr<Runtime> runtime_;
};

/// Runs `work` as a whole job, and returns this process's exit code.
int run_job(const JobOptions& options, const std::function<Result(Job&)>& work);

}  // namespace lockstep

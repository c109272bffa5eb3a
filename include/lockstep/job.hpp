#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/monitor.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

struct JobOptions {
  double timeout_seconds = 30;           ///< How long a rank may go without advancing; 0 for ever.
  double startup_timeout_seconds = 120;  ///< How long the ranks may take to join; 0 for ever.
  bool json = false;                     ///< Print the result on standard output, on failure too.
  std::string trace;                     ///< A file for a Chrome trace of all ranks; empty for none.
  bool quiet = false;                    ///< Of the notes, print only warnings and the last.
  /// Whether the program itself calls MPI, which it may then do from any thread. If not, lockstep asks for
  /// MPI_THREAD_SERIALIZED, under which Open MPI keeps a UCX that was built without threads.
  bool calls_mpi = true;
};

enum class ReduceOp { sum, prod, max, min, avg };

class Runtime;

/// This process as one rank of a job. It owns MPI's lifetime, and holds every wait to a deadline.
///
/// A process has one Job, and calls it from the thread that made it. All ranks call the collectives in the same order
/// and with the same label, which reports quote. A job that cannot continue prints one report and ends every rank's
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

  /// Prints on standard error, on rank 0 alone. Control characters are spelt out.
  void note(std::string_view message) const;

  void barrier(std::string_view label);

  // In these, the spans have the same size on all ranks.

  /// In place. Every rank gets the same bits.
  template <class Number, std::size_t Extent>
  void all_reduce(std::span<Number, Extent> values, std::string_view label, ReduceOp op = ReduceOp::sum) {
    static_assert(std::is_arithmetic_v<Number> && !std::is_same_v<Number, bool> && sizeof(Number) != 2 &&
                  sizeof(Number) <= 8);
    all_reduce_elements(values.data(), values.size(),
                        {sizeof(Number), std::is_floating_point_v<Number>, std::is_signed_v<Number>}, op, label);
  }

  void broadcast(std::span<std::byte> bytes, int root, std::string_view label);

  template <class T, std::size_t Extent>
    requires(std::is_trivially_copyable_v<T> && !std::is_same_v<T, std::byte>)
  void broadcast(std::span<T, Extent> values, int root, std::string_view label) {
    broadcast(std::span<std::byte>(std::as_writable_bytes(values)), root, label);
  }

  /// `all` gets each rank's `own`, in the order of the ranks.
  template <class T, std::size_t Extent>
  void all_gather(std::type_identity_t<std::span<const T>> own, std::span<T, Extent> all, std::string_view label) {
    static_assert(std::is_trivially_copyable_v<T>);
    all_gather_bytes(std::as_bytes(own), std::as_writable_bytes(all), label);
  }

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
  struct Adopted {
    int fortran_handle;
  };
  struct Element {
    std::size_t bytes;
    bool is_real;
    bool is_signed;
  };
  Job(const JobOptions& options, Adopted communicator);
  Job(const JobOptions& options, const std::function<void(Runtime&)>& before_mpi);
  Runtime& runtime() { return *runtime_; }

 private:
  void start(const std::function<void()>& connect);
  void all_reduce_elements(void* values, std::size_t count, Element element, ReduceOp op, std::string_view label);
  void all_gather_bytes(std::span<const std::byte> own, std::span<std::byte> all, std::string_view label);

  std::unique_ptr<Runtime> runtime_;
};

/// Runs `work` as a whole job, and returns this process's exit code.
int run_job(const JobOptions& options, const std::function<Result(Job&)>& work);

}  // namespace lockstep

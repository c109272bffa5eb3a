#include "lockstep/job.hpp"

#include <algorithm>
#include <limits>
#include <new>

#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/console.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

Failure describe(const std::exception_ptr& error, const Layout& layout) {
  try {
    std::rethrow_exception(error);
  } catch (const JointError& joint) {
    Failure failure{joint.kind(), joint.what()};
    for (const int rank : joint.culprits()) failure.culprits.push_back({rank, layout.host_of(rank).name});
    return failure;
  } catch (const Error& ours) {
    return {ours.kind(), ours.what()};
  } catch (const std::bad_alloc&) {
    return {FailureKind::input, "not enough memory; use a smaller model, batch or data set, or fewer ranks on a host"};
  } catch (const std::exception& other) {
    return {FailureKind::internal, other.what()};
  } catch (...) {
    return {FailureKind::internal, "an exception of unknown type"};
  }
}

void broadcast_in_pieces(Runtime& runtime, std::span<std::byte> bytes, int root) {
  // Small pieces show that a long broadcast on a slow link still advances.
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  for (std::size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const int count = static_cast<int>(std::min(kPieceBytes, bytes.size() - done));
    check_mpi(MPI_Bcast(&bytes[done], count, MPI_BYTE, root, runtime.world()), "MPI_Bcast");
    runtime.activity().advance();
  }
}

enum class Receivers { rank_zero, all };

std::vector<std::string> gather(Runtime& runtime, std::string_view text, std::string_view label, Receivers receivers) {
  std::vector<std::string> texts;
  runtime.checked(label, 0, [&] {
    const std::uint64_t own_size = text.size();
    std::vector<std::uint64_t> sizes(runtime.size());
    check_mpi(MPI_Allgather(&own_size, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, runtime.world()),
              "MPI_Allgather");
    std::vector<int> counts;
    std::vector<int> starts;
    std::uint64_t total = 0;
    for (const std::uint64_t size : sizes) {
      if (total + size > std::numeric_limits<int>::max()) refuse("{} would gather more than the limit of 2 GiB", label);
      starts.push_back(static_cast<int>(std::exchange(total, total + size)));
      counts.push_back(static_cast<int>(size));
    }
    const bool receives = receivers == Receivers::all || runtime.rank() == 0;
    std::string all(receives ? total : 0, '\0');
    const int count = counts[runtime.rank()];
    check_mpi(receivers == Receivers::all ? MPI_Allgatherv(text.data(), count, MPI_BYTE, all.data(), counts.data(),
                                                           starts.data(), MPI_BYTE, runtime.world())
                                          : MPI_Gatherv(text.data(), count, MPI_BYTE, all.data(), counts.data(),
                                                        starts.data(), MPI_BYTE, 0, runtime.world()),
              "MPI_Gatherv");
    for (int rank = 0; receives && rank < runtime.size(); ++rank)
      texts.push_back(all.substr(starts[rank], counts[rank]));
  });
  return texts;
}

}  // namespace

Job::Job(const JobOptions& options) : runtime_(std::make_unique<Runtime>(options)) {}

Job::~Job() {
  if (std::uncaught_exceptions() > 0 && !runtime_->finished()) {
    runtime_->fail({FailureKind::internal, "an exception left the job's scope; catch it and pass it to Job::fail"});
  }
  finish();
}

int Job::rank() const { return runtime_->rank(); }
int Job::size() const { return runtime_->size(); }

void Job::phase(std::string_view name) { runtime_->activity().begin_phase(name, Renewal::by_progress); }
void Job::progress() { runtime_->activity().advance(); }

void Job::note(std::string_view message) const {
  if (rank() == 0) say(message);
}

// The check that all ranks are in the same collective is itself a barrier.
void Job::barrier(std::string_view label) {
  runtime_->checked(label, 0, [] {});
}

void Job::broadcast(std::span<std::byte> bytes, int root, std::string_view label) {
  runtime_->checked(label, bytes.size(), [&] { broadcast_in_pieces(*runtime_, bytes, root); });
}

std::string Job::broadcast_text(std::string_view text, int root, std::string_view label) {
  std::string received(text);
  runtime_->checked(label, 0, [&] {
    std::uint64_t size = text.size();
    check_mpi(MPI_Bcast(&size, 1, MPI_UINT64_T, root, runtime_->world()), "MPI_Bcast");
    received.resize(size);
    broadcast_in_pieces(*runtime_, std::as_writable_bytes(std::span(received)), root);
  });
  return received;
}

std::vector<std::string> Job::gather_text(std::string_view text, std::string_view label) {
  return gather(*runtime_, text, label, Receivers::rank_zero);
}

std::vector<std::string> Job::all_gather_text(std::string_view text, std::string_view label) {
  return gather(*runtime_, text, label, Receivers::all);
}

void Job::fail(const std::exception_ptr& error) { runtime_->fail(describe(error, runtime_->layout())); }

void Job::finish() {
  try {
    if (!runtime_->finished()) runtime_->finish();
  } catch (...) {
    fail(std::current_exception());
  }
}

int run_job(const JobOptions& options, const std::function<Result(Job&)>& work) {
  Job job(options);
  Result result;
  try {
    result = work(job);
  } catch (...) {
    job.fail(std::current_exception());
  }
  job.finish();
  result.ranks = job.size();
  if (options.json && job.rank() == 0 && !print_line(to_json(result))) {
    say(fmt::format("error: cannot write the result to standard output: {}", errno_text()));
    return exit_code_of(FailureKind::storage);
  }
  return result.exit_code();
}

}  // namespace lockstep

#include "lockstep/job.hpp"

#include <algorithm>
#include <array>

#include "cluster/agree.hpp"
#include "cluster/run_job.hpp"
#include "cluster/runtime.hpp"
#include "cluster/trace_file.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "core/version.hpp"
#include "watch/result_line.hpp"

namespace lockstep {
namespace {

void broadcast_in_pieces(Runtime& runtime, std::span<std::byte> bytes, int root) {
  // Small pieces show that a long broadcast on a slow link still advances.
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  for (std::size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const int count = static_cast<int>(std::min(kPieceBytes, bytes.size() - done));
    check_mpi(MPI_Bcast(&bytes[done], count, MPI_BYTE, root, runtime.world()), "MPI_Bcast");
    runtime.activity().advance();
  }
}

void agree_on_build(Job& job) {
  agree(job, "builds", std::array{Fact{"lockstep", std::string(describe_build())}, Fact{"MPI", mpi_version()}},
        "Install the same lockstep and the same MPI on every host.");
}

}  // namespace

Job::Job(const JobOptions& options) : Job(options, BeforeMpi()) {}

Job::Job(const JobOptions& options, const std::function<void(Runtime&)>& before_mpi)
    : runtime_(std::make_unique<Runtime>(options)) {
  start([&] {
    runtime_->rendezvous();
    if (before_mpi) before_mpi(*runtime_);
    runtime_->start_mpi();
  });
}

Job::Job(const JobOptions& options, Adopted communicator) : runtime_(std::make_unique<Runtime>(options)) {
  start([&] { runtime_->adopt(MPI_Comm_f2c(communicator.fortran_handle)); });
}

void Job::start(const std::function<void()>& connect) {
  const JobOptions& options = runtime_->options();
  try {
    connect();
    agree_on_build(*this);
    agree_on_options(*this, std::array{Fact{"--trace", options.trace.empty() ? "not given" : "given"}});
    if (!options.trace.empty()) start_trace(*this, options.trace);
    phase("working");
  } catch (...) {
    fail(std::current_exception());
  }
}

Job::~Job() {
  if (std::uncaught_exceptions() > 0 && !runtime_->finished()) {
    fail(std::make_exception_ptr(
        Error(FailureKind::internal, "an exception left the job's scope; catch it and pass it to Job::fail")));
  }
  finish();
}

int Job::rank() const { return runtime_->rank(); }
int Job::size() const { return runtime_->size(); }

void Job::phase(std::string_view name) { runtime_->activity().begin_phase(name, Renewal::by_progress); }
void Job::progress() { runtime_->activity().advance(); }

void Job::note(std::string_view message) const {
  if (rank() == 0) lockstep::note(message);
}

// The check that all ranks are in the same collective is itself a barrier.
void Job::barrier(std::string_view label) {
  runtime_->checked(label, 0, {Signature::Kind::barrier}, [] {});
}

void Job::broadcast(std::span<std::byte> bytes, int root, std::string_view label) {
  runtime_->checked(label, bytes.size(), {Signature::Kind::broadcast, root},
                    [&] { broadcast_in_pieces(*runtime_, bytes, root); });
}

std::string Job::broadcast_text(std::string_view text, int root, std::string_view label) {
  std::string received(text);
  runtime_->checked(label, 0, {Signature::Kind::broadcast_text, root}, [&] {
    std::uint64_t size = text.size();
    check_mpi(MPI_Bcast(&size, 1, MPI_UINT64_T, root, runtime_->world()), "MPI_Bcast");
    received.resize(size);
    broadcast_in_pieces(*runtime_, std::as_writable_bytes(std::span(received)), root);
  });
  return received;
}

std::vector<std::string> Job::gather_text(std::string_view text, std::string_view label) {
  std::vector<std::string> texts;
  runtime_->checked(label, 0, {Signature::Kind::gather_text}, [&] { texts = gather_texts(text, runtime_->world()); });
  return texts;
}

std::vector<std::string> Job::all_gather_text(std::string_view text, std::string_view label) {
  std::vector<std::string> texts;
  runtime_->checked(label, 0, {Signature::Kind::all_gather_text},
                    [&] { texts = all_gather_texts(text, runtime_->world()); });
  return texts;
}

void Job::fail(const std::exception_ptr& error) { runtime_->fail(error); }

void Job::finish() {
  try {
    if (runtime_->finished()) return;
    if (!runtime_->options().trace.empty()) write_trace(*this, runtime_->options().trace);
    runtime_->finish();
  } catch (...) {
    fail(std::current_exception());
  }
}

int run_job(const JobOptions& options, const std::function<Result(Job&)>& work) { return run_job(options, work, {}); }

int run_job(const JobOptions& options, const std::function<Result(Job&)>& work, const BeforeMpi& before_mpi) {
  Job job(options, before_mpi);
  Result result;
  try {
    result = work(job);
  } catch (...) {
    job.fail(std::current_exception());
  }
  std::string unwritten_because;
  const auto publish = [&] {
    result.ranks = job.size();
    result.straggler = job.runtime().straggler();
    if (job.rank() == 0 && !publish_result(result, options.json)) unwritten_because = errno_text();
  };
  // A success is not certain before the farewell. But any other code has the launcher kill rank 0 right after it.
  if (result.exit_code() != 0) job.runtime().before_farewell(publish);
  job.finish();
  if (result.exit_code() == 0) publish();
  if (!unwritten_because.empty()) {
    say(fmt::format("error: cannot write the result to standard output: {}", unwritten_because));
    return exit_code_of(FailureKind::storage);
  }
  return result.exit_code();
}

}  // namespace lockstep

#include "cluster/runtime.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>

#include "cluster/backoff.hpp"
#include "cluster/launcher.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"

namespace lockstep {

Runtime::Runtime(const JobOptions& options) : options_(options) {
  activity_.begin_phase("starting MPI", Renewal::by_progress);
  deadline_ = std::jthread([this](const std::stop_token& stop) { watch_deadline(stop); });
  start_mpi();
  discover_layout();
}

void Runtime::start_mpi() {
  // A process started by hand needs no helper daemon, and starts sooner without one.
  if (!find_launch()) setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  blocking("MPI_Init", 0, [&] {
    int thread_level = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_level), "MPI_Init_thread");
  });
  rank_ = rank_in(MPI_COMM_WORLD);
  size_ = size_of(MPI_COMM_WORLD);
  blocking("first contact between the ranks", 0, [&] {
    world_ = duplicate(MPI_COMM_WORLD);
    checks_ = duplicate(MPI_COMM_WORLD);
  });
}

void Runtime::discover_layout() {
  struct Place {
    int first_rank_on_host;
    std::array<char, 64> host_name;
  };
  Place own{rank_, {}};
  if (gethostname(own.host_name.data(), own.host_name.size() - 1) != 0) own.host_name.back() = 0;
  std::vector<Place> places(size_);
  blocking("finding the hosts", 0, [&] {
    MPI_Comm host = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(world(), MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host), "MPI_Comm_split_type");
    host_world_ = Communicator(host);
    check_mpi(MPI_Bcast(&own.first_rank_on_host, 1, MPI_INT, 0, host), "MPI_Bcast");
    check_mpi(MPI_Allgather(&own, sizeof own, MPI_BYTE, places.data(), sizeof own, MPI_BYTE, world()), "MPI_Allgather");
  });
  for (int rank = 0; rank < size_; ++rank) {
    const int first = places[rank].first_rank_on_host;
    if (first == rank) layout_.hosts.push_back({places[rank].host_name.data(), {}});
    const int host = first == rank ? static_cast<int>(layout_.hosts.size()) - 1 : layout_.host_of_rank[first];
    layout_.host_of_rank.push_back(host);
    layout_.hosts[host].ranks.push_back(rank);
  }
}

void Runtime::wait(Request request) {
  if (request.finished()) return;
  const WaitScope waiting(activity_);
  for (Backoff backoff; !request.finished();) backoff.pause();
}

void Runtime::require_same_history(std::uint64_t history) { share_failure(nullptr, history); }

// A failing rank meets the others at their next checked collective, and the first such rank speaks.
void Runtime::share_failure(const Failure* own, std::uint64_t history) {
  const std::uint64_t code = own != nullptr ? exit_code_of(own->kind) : 0;
  std::array<std::uint64_t, 3> most{own != nullptr ? (std::uint64_t(size_ - rank_) << 8) + code : 0, history, ~history};
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, most.data(), 3, MPI_UINT64_T, MPI_MAX, checks_.get()), "MPI_Allreduce");
  if (most[0] == 0 && most[1] == ~most[2]) return;
  if (most[0] == 0) throw_error(FailureKind::mismatch, "the ranks are in different collectives");
  if (own != nullptr && most[0] >> 8 == std::uint64_t(size_ - rank_)) {
    say("error: " + own->message);
    if (options_.json) print_line(to_json({.ranks = size_, .failure = *own}));
  }
  check_mpi(MPI_Barrier(checks_.get()), "MPI_Barrier");
  _exit(static_cast<int>(most[0] & 0xff));
}

void Runtime::fail(const Failure& failure) {
  Failure own = failure;
  if (own.culprits.empty()) own.culprits.push_back({rank_, host().name});
  share_failure(&own, 0);
  std::abort();
}

void Runtime::report_and_exit(const Failure& failure) {
  say("error: " + failure.message);
  if (options_.json) print_line(to_json({.ranks = size_, .failure = failure}));
  _exit(exit_code_of(failure.kind));
}

void Runtime::watch_deadline(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any wakeup;
  std::uint64_t advances = 0;
  double since = now_seconds();
  while (!wakeup.wait_for(lock, stop, std::chrono::milliseconds(100), [&] { return stop.stop_requested(); })) {
    if (std::exchange(advances, activity_.advances()) != advances) since = now_seconds();
    const Position position = activity_.position();
    const double limit = position.collectives > 1 ? options_.timeout_seconds : options_.startup_timeout_seconds;
    if (!position.waiting || limit == 0 || now_seconds() - since < limit) continue;
    const std::string label(position.last_call().label.view());
    report_and_exit({.kind = FailureKind::stalled,
                     .message = fmt::format("rank {} waited {} s in {}", rank_, limit, label),
                     .collective = label});
  }
}

void Runtime::finish() {
  finished_ = true;
  activity_.begin_phase("shutting down", Renewal::by_progress);
  checked("the end of the job", 0, [] {});
  blocking("MPI_Finalize", 0, [&] {
    for (Communicator* communicator : {&host_world_, &checks_, &world_}) *communicator = Communicator();
    check_mpi(MPI_Finalize(), "MPI_Finalize");
  });
}

}  // namespace lockstep

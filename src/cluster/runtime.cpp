#include "cluster/runtime.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <new>

#include "cluster/echo_error.hpp"
#include "cluster/interface_choice.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/pmix_roll_call.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "watch/straggler.hpp"

namespace lockstep {
namespace {

#ifdef OMPI_MAJOR_VERSION
constexpr int kOpenMpiVersion = OMPI_MAJOR_VERSION;
#else
constexpr int kOpenMpiVersion = 0;
#endif

void set_unless_set(const char* variable, const char* value) {
  if (setenv(variable, value, /*replace=*/0) != 0) throw std::bad_alloc();
}

OwnError describe(const std::exception_ptr& error, int rank) {
  try {
    std::rethrow_exception(error);
  } catch (const JointError& joint) {
    return {Fate::failed_jointly, joint.kind(), joint.what(), std::ranges::count(joint.culprits(), rank) > 0};
  } catch (const EchoError& echo) {
    return {Fate::echoed, echo.kind(), echo.what()};
  } catch (const Error& ours) {
    return {Fate::failed, ours.kind(), ours.what()};
  } catch (const std::bad_alloc&) {
    return {Fate::failed, FailureKind::input,
            fmt::format("{}; use a smaller model, batch or data set, or fewer ranks on a host", kNotEnoughMemory)};
  } catch (const std::exception& other) {
    return {Fate::failed, FailureKind::internal, other.what()};
  } catch (...) {
    return {Fate::failed, FailureKind::internal, "an exception of unknown type"};
  }
}

}  // namespace

Runtime::Runtime(const JobOptions& options) : options_(options), launch_(find_launch()) {
  reserve_standard_streams();
  keep_notes_back(options.quiet);
  // From 2.22 NCCL would connect at the first collective, outside --startup-timeout. Set here, before any thread
  // starts.
  set_unless_set("NCCL_RUNTIME_CONNECT", "0");
  activity_.begin_phase("starting", Renewal::by_progress);
  const bool knows_size = launch_ && launch_->size && launch_->rank >= 0 && launch_->rank < *launch_->size;
  watch_as(knows_size ? launch_->rank : 0, knows_size ? *launch_->size : 1);
}

// The environment is the first to say who this rank is, but PMIx or MPI may know better.
void Runtime::watch_as(int rank, int size) {
  if (rank == rank_ && size == size_) return;
  rank_ = rank;
  size_ = size;
  watchdog_.reset();
  const bool one_host = launch_ && launch_->is_on_one_host();
  const Timeouts timeouts{options_.timeout_seconds, options_.startup_timeout_seconds, seconds_after_sigterm(launch_)};
  watchdog_ = std::make_unique<Watchdog>(WatchdogOptions{rank, size, one_host, timeouts, options_.json}, activity_);
}

void Runtime::rendezvous() {
  if (launch_) roll_call_ = open_roll_call();
  if (!roll_call_) return;
  watch_as(roll_call_->rank(), static_cast<int>(roll_call_->hosts().size()));
  watchdog_->use_roll_call(roll_call_.get());
  const std::vector<Contact> contacts =
      introduce(all_gather_by_launcher(kContactTopic, to_text(watchdog_->own_contact())));
  std::vector<HostInterfaces> places;
  for (const Contact& contact : contacts) places.push_back(contact.place);
  require_distinct_names(contacts);
  const std::string news = leave_out_unusable_interfaces(places[rank_], places);
  if (rank_ == 0 && !news.empty()) say(news);
}

// Open MPI takes ranks whose hosts have one name for neighbours, and crashes when they share no memory.
void Runtime::require_distinct_names(const std::vector<Contact>& contacts) const {
  std::map<std::string, int> first_with_name;
  for (int rank = 0; rank < size_; ++rank) {
    const int first = first_with_name.try_emplace(contacts[rank].place.host, rank).first->second;
    const std::string& called = roll_call_->hosts()[rank];
    if (contacts[first].place == contacts[rank].place || roll_call_->hosts()[first] == called) continue;
    throw JointError(
        FailureKind::input,
        fmt::format("{} and {} both have the host name {}, which MPI cannot tell apart. Give each its own.",
                    roll_call_->hosts()[first], called, contacts[rank].place.host),
        {first, rank});
  }
}

std::vector<std::string> Runtime::all_gather_by_launcher(const std::string& topic, const std::string& text) {
  activity_.begin_collective(topic == kContactTopic ? "the roll call" : topic, 0);
  const WaitScope waiting(activity_);
  const Request all_offered = roll_call_->offer(topic, text);
  while (!all_offered.finished()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return roll_call_->collect(topic);
}

std::vector<Contact> Runtime::introduce(const std::vector<std::string>& texts) {
  std::vector<Contact> contacts;
  for (const std::string& text : texts) {
    const std::optional<Contact> contact = parse_contact(text);
    if (!contact) throw_error(FailureKind::mismatch, "rank {} runs another version of lockstep", contacts.size());
    contacts.push_back(*contact);
  }
  watchdog_->introduce(contacts);
  return contacts;
}

bool Runtime::is_on_one_host() const {
  if (!roll_call_) return !launch_ || launch_->is_on_one_host();
  const auto& hosts = roll_call_->hosts();
  return std::ranges::count(hosts, hosts.front()) == std::ssize(hosts) && !hosts.front().empty();
}

void Runtime::start_mpi() {
  // A process started by hand needs no helper daemon, and starts sooner without one.
  if (!roll_call_) set_unless_set("OMPI_MCA_ess_singleton_isolated", "1");
  // In Open MPI 4 all such processes have one session folder, which the first to end removes under the others.
  if (!launch_) set_unless_set("OMPI_MCA_orte_create_session_dirs", "0");
  // Open MPI's TCP transport listens on all addresses, though the ranks of one host share memory.
  if (is_on_one_host()) set_unless_set("OMPI_MCA_btl", kOpenMpiVersion >= 5 ? "self,sm" : "self,vader");
  // Open MPI 5 aborts a rank whose peer's socket closes, before the watchdog could say which of them died.
  if (launch_ && kOpenMpiVersion >= 5) set_unless_set("OMPI_MCA_opal_abort_delay", "5");
  blocking("MPI_Init", 0, [&] {
    int thread_level = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, options_.calls_mpi ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED,
                              &thread_level),
              "MPI_Init_thread");
  });
  require_the_launchers_size();
  owns_mpi_ = true;
  watch_as(rank_in(MPI_COMM_WORLD), size_of(MPI_COMM_WORLD));
  connect(MPI_COMM_WORLD);
}

void Runtime::adopt(MPI_Comm communicator) {
  watch_as(rank_in(communicator), size_of(communicator));
  // The ranks may come at very different times, so this still counts as the start-up.
  blocking("adopting the communicator", 0, [&] { check_mpi(MPI_Barrier(communicator), "MPI_Barrier"); });
  connect(communicator);
}

void Runtime::connect(MPI_Comm communicator) {
  activity_.end_start_up();
  // A rank that froze before its next pulse would leave the supervisor with the start-up's timeout.
  if (rank_ == 0) Pulse(rank_).tick(0, options_.timeout_seconds, watchdog_->own_contact().place.host);
  blocking("the first contact through MPI", 0, [&] {
    world_ = duplicate(communicator);
    checks_ = duplicate(communicator);
    if (!roll_call_) introduce(all_gather_texts(to_text(watchdog_->own_contact()), world()));
  });
  discover_layout();
  start_seconds_ = now_seconds();
  waited_at_start_seconds_ = activity_.waited_seconds();
}

void Runtime::require_the_launchers_size() {
  const int mpi_size = size_of(MPI_COMM_WORLD);
  if (size_ == 1 || size_ == mpi_size) return;
  const std::string message = fmt::format(
      "the launcher started {}, but MPI sees {}. Use the mpirun of the MPI that lockstep was built with ({}), or "
      "srun --mpi=pmix.",
      format_count(size_, "rank"), mpi_size, mpi_version());
  if (rank_ == 0 || roll_call_) throw JointError(FailureKind::mismatch, message, {});
  // No rank can reach another. The first speaks, and the rest give it time to.
  std::this_thread::sleep_for(std::chrono::seconds(2));
  _exit(exit_code_of(FailureKind::mismatch));
}

void Runtime::discover_layout() {
  std::vector<int> first_ranks(size_);
  std::vector<std::string> names;
  blocking("finding the hosts", 0, [&] {
    MPI_Comm host = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(world(), MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host), "MPI_Comm_split_type");
    host_world_ = Communicator(host);
    place_on_host_ = rank_in(host);
    int first = rank_;
    check_mpi(MPI_Bcast(&first, 1, MPI_INT, 0, host), "MPI_Bcast");
    check_mpi(MPI_Allgather(&first, 1, MPI_INT, first_ranks.data(), 1, MPI_INT, world()), "MPI_Allgather");
    names = all_gather_texts(watchdog_->own_contact().place.host, world());
  });
  for (int rank = 0; rank < size_; ++rank) {
    const int first = first_ranks[rank];
    if (first == rank) layout_.hosts.push_back({names[rank], {}});
    const int host = first == rank ? static_cast<int>(layout_.hosts.size()) - 1 : layout_.host_of_rank[first];
    layout_.host_of_rank.push_back(host);
    layout_.hosts[host].ranks.push_back(rank);
  }
}

// The maximum of the complements gives the minimum, so one all-reduce shows whether all ranks' hashes are equal.
// The watchdog works out who differs.
void Runtime::require_same_history(std::uint64_t history) {
  std::array<std::uint64_t, 2> maximum{history, ~history};
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, maximum.data(), 2, MPI_UINT64_T, MPI_MAX, checks_.get()), "MPI_Allreduce");
  if (maximum[0] == ~maximum[1]) return;
  watchdog_->fail({Fate::echoed, FailureKind::mismatch, "the ranks are in different collectives"});
}

void Runtime::finish_before_collectives(const void* owner, std::function<void()> finish) {
  background_work_.erase(owner);
  if (finish) background_work_.emplace(owner, std::move(finish));
}

void Runtime::finish_background_work() {
  for (const auto& [owner, finish] : background_work_) finish();
}

void Runtime::wait(Request request) {
  for (bool finished = false; !finished;) {
    for (Backoff backoff; activity_.device_is_working() && !request.finished(); backoff.pause()) {
      if (check_) check_();
    }
    wait_until([&] { return (finished = request.finished()) || activity_.device_is_working(); });
  }
}

const std::optional<Straggler>& Runtime::straggler(std::string_view advice) {
  if (straggler_) return *straggler_;
  std::vector<double> waited(size_);
  double run_seconds = 0;
  checked(kEndOfJob, 0, [&] {
    const double own = activity_.waited_seconds() - waited_at_start_seconds_;
    run_seconds = now_seconds() - start_seconds_;
    check_mpi(MPI_Allgather(&own, 1, MPI_DOUBLE, waited.data(), 1, MPI_DOUBLE, world()), "MPI_Allgather");
    check_mpi(MPI_Bcast(&run_seconds, 1, MPI_DOUBLE, 0, world()), "MPI_Bcast");
  });
  std::optional<Straggler>& found = straggler_.emplace(find_straggler(waited, run_seconds));
  if (found) found->host = layout_.host_of(found->rank).name;
  if (found && rank_ == 0) say(describe_straggler(*found, run_seconds).append(advice));
  return found;
}

void Runtime::fail(const std::exception_ptr& error) { watchdog_->fail(describe(error, rank_)); }

void Runtime::finish() {
  finished_ = true;
  say_last_note();
  activity_.begin_phase("shutting down", Renewal::by_progress);
  if (straggler_) checked(kEndOfJob, 0, [] {});
  straggler();
  blocking("MPI_Finalize", 0, [&] {
    for (Communicator* communicator : {&host_world_, &checks_, &world_}) *communicator = Communicator();
    if (owns_mpi_) check_mpi(MPI_Finalize(), "MPI_Finalize");
    watchdog_->use_roll_call(nullptr);
    roll_call_.reset();
  });
  if (before_farewell_) before_farewell_();
  blocking("the farewell", 0, [&] { watchdog_->say_farewell(); });
  watchdog_.reset();
  if (rank_ == 0) publish_finish();
}

// The connection to PMIx stays open until the program has ended. PMIx 4.2's server can see a connection close before
// it has noted the PMIx_Finalize. It then counts the rank as lost, and the program's MPI_Init waits for ever.
void Runtime::hand_over() {
  watchdog_->use_roll_call(nullptr);
  watchdog_.reset();
}

StopOnSigterm::StopOnSigterm(Job& job)
    : activity_(job.runtime().activity()), stopped_before_(activity_.stops_on_sigterm()) {
  activity_.stop_on_sigterm(true);
}

// In this order, so that the watchdog never sees a signal that has been obeyed as one that nobody will obey.
StopOnSigterm::~StopOnSigterm() {
  if (stopped_before_) return;
  Traps::treat_sigterm_as_stop_request();
  activity_.stop_on_sigterm(false);
}

}  // namespace lockstep

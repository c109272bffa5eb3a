#include "watch/script/in_process_watcher.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <thread>

#include "core/blocked_signals.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "watch/script/host_lookup.hpp"
#include "watch/script/script_report.hpp"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr int kMsBetweenStates = 200;
constexpr auto kTimeForLastWords = 100ms;

// For debuggers and benchmarks. It fails only on a long name.
void name_this_thread() { static_cast<void>(pthread_setname_np(pthread_self(), "lockstep")); }

// With all signals blocked, so that they go to the script's own threads as they would have.
template <class Work>
void start_thread(Work work) {
  const BlockedSignals blocked;
  std::thread([work] {
    name_this_thread();
    try {
      work();
    } catch (const std::exception& error) {
      say(fmt::format("warning: this rank is no longer watched ({})", error.what()));
    }
  }).detach();
}

}  // namespace

InProcessWatcher::InProcessWatcher(void* main_thread, std::string standard_library)
    : policy_(ScriptPolicy::from_environment(
          [](const Error& error) { say(fmt::format("warning: {}; it is ignored", error.what())); })),
      script_(main_thread, std::move(standard_library)) {
  start_thread([this] { run(); });
}

bool InProcessWatcher::attach(const std::string& agent) {
  const std::lock_guard lock(mutex_);
  agent_ = connect_locally(agent);
  note_descriptors();
  return static_cast<bool>(agent_);
}

Contact InProcessWatcher::start(int rank, int ranks, bool one_host, std::optional<ListedPort> listed,
                                bool knows_only_rank_0) {
  if (rank < 0 || rank >= ranks) refuse("there is no rank {} among {}", rank, ranks);
  const std::lock_guard lock(mutex_);
  const ScriptWatchdog::Options options{
      .rank = rank, .ranks = ranks, .policy = policy_, .has_tokens = !listed, .knows_only_rank_0 = knows_only_rank_0};
  watchdog_ = std::make_unique<ScriptWatchdog>(options, std::make_unique<Mesh>(ranks, one_host, listed));
  std::tie(rank_, ranks_) = std::pair(rank, ranks);
  unresolved_.clear();
  note_descriptors();
  return watchdog_->peers().mesh().own_contact();
}

void InProcessWatcher::note_descriptors() {
  std::vector<pollfd> sources{{agent_.get()}};
  if (watchdog_) watchdog_->add_sources(sources = {});
  for (std::size_t i = 0; i < descriptors_.size(); ++i) descriptors_[i] = i < sources.size() ? sources[i].fd : -1;
}

void InProcessWatcher::close_descriptors() const {
  for (const int descriptor : descriptors_) {
    if (descriptor >= 0) close(descriptor);
  }
}

void InProcessWatcher::introduce(int rank, const Contact& contact) {
  const std::lock_guard lock(mutex_);
  if (watchdog_) watchdog_->peers().introduce(rank, contact);
}

void InProcessWatcher::list(int rank, const std::string& host, std::uint16_t port, const std::string& task) {
  const std::lock_guard lock(mutex_);
  if (!watchdog_) return;
  ScriptPeers& peers = watchdog_->peers();
  peers.name(rank, host == "localhost" ? peers.mesh().own_contact().place.host : host, task);
  if (rank == rank_) return;
  unresolved_.push_back({rank, host, port});
  if (!std::exchange(is_resolving_, true)) start_thread([this] { resolve_listings(); });
}

// In Kubernetes a name appears only once its worker has started.
void InProcessWatcher::resolve_listings() {
  for (auto pause = 500ms;; pause = std::min<std::chrono::milliseconds>(pause + 100ms, 30s)) {
    std::unique_lock lock(mutex_);
    if (!(is_resolving_ = !unresolved_.empty())) return;
    for (const Listing& listing : std::vector(unresolved_)) {
      lock.unlock();
      const std::optional<std::uint32_t> address = resolve_host(listing.host);
      lock.lock();
      if (address && std::erase_if(unresolved_, [&](const Listing& other) { return other.rank == listing.rank; }) > 0)
        watchdog_->peers().mesh().list(listing.rank, *address, listing.port);
    }
    watchdog_->greet();
    lock.unlock();
    std::this_thread::sleep_for(pause);
  }
}

void InProcessWatcher::begin_listing_by_pmix(const std::string& job, int first_port) {
  const std::lock_guard lock(pmix_mutex_);
  pmix_job_ = {job, first_port};
  // PMIx says that it is ready a moment before it is.
  start_thread([this] {
    for (bool was_ready = false;;) {
      std::this_thread::sleep_for(500ms);
      const std::lock_guard in_turn(pmix_mutex_);
      if (!pmix_job_ || has_listed_by_pmix_) return;
      if (std::exchange(was_ready, mpi_has_pmix())) list_by_pmix();
    }
  });
}

bool InProcessWatcher::finish_listing_by_pmix() {
  const std::lock_guard lock(pmix_mutex_);
  if (!has_listed_by_pmix_) list_by_pmix();
  pmix_job_.reset();
  return has_listed_by_pmix_;
}

void InProcessWatcher::list_by_pmix() {
  if (!pmix_job_) return;
  for (int rank = 0; const std::string& host : hosts_from_mpis_pmix(pmix_job_->name, ranks_)) {
    list(rank, host, static_cast<std::uint16_t>(pmix_job_->first_port + rank), "");
    ++rank;
    has_listed_by_pmix_ = true;
  }
}

void InProcessWatcher::update(ScriptState state, bool advanced) {
  std::unique_lock lock(mutex_);
  // All ranks listen by the time that they have joined, and only one that has been heard can be missed.
  const bool has_just_joined = state.has_joined && !std::exchange(has_joined_, true);
  if (has_just_joined && watchdog_) watchdog_->greet();
  const bool is_news = has_just_joined || state.is_finalizing;
  script_.update(std::move(state), advanced);
  if (is_news) serve(lock, /*waits=*/false);
}

bool InProcessWatcher::pause(double seconds) {
  name_this_thread();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  const std::lock_guard lock(mutex_);
  script_.note_sampler_waking();
  return wants_details_;
}

void InProcessWatcher::note_awake() {
  const std::lock_guard lock(mutex_);
  script_.note_sampler_awake();
}

void InProcessWatcher::note_exit(int code) {
  std::unique_lock lock(mutex_, kTimeForLastWords);
  if (!lock) return;
  script_.note_exit(code);
  serve(lock, /*waits=*/false);
}

// Without an agent nobody else can say it: a launcher ends the other ranks as soon as this one has gone.
void InProcessWatcher::note_terminate() {
  std::unique_lock lock(mutex_, kTimeForLastWords);
  if (!lock || !script_.note_abort_on_size(/*reports_it=*/!agent_)) return;
  if (watchdog_) {
    ScriptRank own = script_.look(false);
    own.process.host = watchdog_->peers().own().process.host;
    say(write_own_abort(own, rank_));
  }
  serve(lock, /*waits=*/false);
}

void InProcessWatcher::run() {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (has_exited_) return;
    serve(lock, /*waits=*/true);
  }
}

int InProcessWatcher::serve_agent() {
  send_locally(agent_, to_text(script_.look(wants_details_)));
  for (std::optional<std::string> answer; (answer = receive_locally(agent_)) && !answer->empty();)
    wants_details_ = *answer == kDetailsWanted;
  return kMsBetweenStates;
}

// It prints with the lock released, since a stream may be full.
void InProcessWatcher::serve(std::unique_lock<std::timed_mutex>& lock, bool waits) {
  if (has_exited_) return;
  int milliseconds = agent_ ? serve_agent() : kMsBetweenStates / 4;
  std::vector<pollfd> sources;
  std::vector<std::string> reports;
  std::optional<Result> result;
  int signal = 0;
  if (watchdog_) {
    milliseconds = watchdog_->serve(script_.look(wants_details_));
    wants_details_ = watchdog_->wants_details();
    reports = watchdog_->take_reports();
    result = watchdog_->take_result();
    watchdog_->add_sources(sources);
    if (watchdog_->asks_for_end() && !termination_)
      termination_.emplace(Termination::Reason::hang, policy_.grace_seconds, rank_, watchdog_->now());
    if (termination_ && waits) signal = termination_->signal_for(watchdog_->peers().own(), watchdog_->now());
  }
  has_exited_ = script_.has_gone();
  lock.unlock();
  for (const std::string& report : reports) say(report);
  if (result && policy_.json) print_line(to_json(*result));
  if (signal != 0) kill(getpid(), signal);
  if (waits) poll(sources.data(), sources.size(), milliseconds);
}

}  // namespace lockstep

#pragma once

#include <atomic>
#include <mutex>

#include "watch/script/own_script.hpp"
#include "watch/script/script_watchdog.hpp"
#include "watch/script/termination.hpp"

namespace lockstep {

/// The native part of the Python package: a thread that never needs the GIL. It runs a watchdog, or passes the script's
/// state to the agent of `lockstep run` that has one.
///
/// It takes no signal, and holds up no exit. The one `kill` is behind `ScriptPolicy::may_end`. It is never destroyed,
/// since its threads run until the process ends. Any thread may call it.
class InProcessWatcher {
 public:
  InProcessWatcher(void* main_thread, std::string standard_library);

  /// False if that agent cannot be reached.
  bool attach(const std::string& agent);

  /// Replaces any earlier watchdog. Returns its contact.
  Contact start(int rank, int ranks, bool one_host, std::optional<ListedPort> listed, bool knows_only_rank_0);

  void introduce(int rank, const Contact& contact);

  /// For a listed job. Its name is looked up in the background, for as long as that takes.
  void list(int rank, const std::string& host, std::uint16_t port, const std::string& task);

  /// Lists the ranks of the PMIx namespace `job`, at ports that count up from `first_port`. Around MPI_Init: `begin`
  /// does so if the call takes long, and `finish` otherwise. That returns whether they are known.
  void begin_listing_by_pmix(const std::string& job, int first_port);
  bool finish_listing_by_pmix();

  void update(ScriptState state, bool advanced);

  /// The sampler's sleep. Returns whether details are wanted. `note_awake` follows, with the GIL held.
  bool pause(double seconds);
  void note_awake();

  void note_exit(int code);
  void note_terminate();

  /// In a forked child, which would otherwise keep this rank's ports open after its death.
  void close_descriptors() const;

 private:
  struct Listing {
    int rank;
    std::string host;
    std::uint16_t port;
  };
  struct PmixJob {
    std::string name;
    int first_port;
  };

  void run();
  void serve(std::unique_lock<std::timed_mutex>& lock, bool waits);
  int serve_agent();
  void resolve_listings();
  void list_by_pmix();
  void note_descriptors();

  std::timed_mutex mutex_;  ///< Guards the members below.
  ScriptPolicy policy_;
  OwnScript script_;
  int rank_ = 0;
  int ranks_ = 1;
  std::unique_ptr<ScriptWatchdog> watchdog_;
  FileDescriptor agent_;
  std::optional<Termination> termination_;
  std::vector<Listing> unresolved_;
  bool is_resolving_ = false;
  bool wants_details_ = false;
  bool has_joined_ = false;
  bool has_exited_ = false;

  std::mutex pmix_mutex_;  ///< Guards the next two.
  std::optional<PmixJob> pmix_job_;
  bool has_listed_by_pmix_ = false;

  std::array<std::atomic<int>, 3> descriptors_{-1, -1, -1};
};

}  // namespace lockstep

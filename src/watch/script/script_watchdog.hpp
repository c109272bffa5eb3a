#pragma once

#include "lockstep/result.hpp"
#include "watch/script/local_socket.hpp"
#include "watch/script/reminders.hpp"
#include "watch/script/script_peers.hpp"
#include "watch/script/script_policy.hpp"

namespace lockstep {

/// Finds out with the other ranks' watchdogs why a job of scripts does not move, and writes the report. It only says
/// what it has found: whoever owns it prints that, and ends the script if `asks_for_end`. It has no thread, and never
/// blocks.
class ScriptWatchdog {
 public:
  struct Options {
    int rank = 0;
    int ranks = 1;
    ScriptPolicy policy;
    bool has_tokens = true;
    bool outlives_script = false;    ///< As in an agent of `lockstep run`.
    bool knows_only_rank_0 = false;  ///< Which does not know this rank, and so cannot ask it.
  };

  ScriptWatchdog(const Options& options, std::unique_ptr<Mesh> mesh);

  ScriptPeers& peers() { return peers_; }

  /// Does what is due, given this rank's latest state. Returns the milliseconds after which it should be called again.
  int serve(ScriptRank own);

  /// What to poll in between.
  void add_sources(std::vector<pollfd>& sources);

  /// Sends a heartbeat in the next `serve`.
  void greet() { detector_.greet(); }

  /// The time of the last `serve`.
  double now() const { return now_; }

  /// Whether a report may soon need this rank's ledgers and threads.
  bool wants_details() const { return now_ < wants_details_until_; }

  std::vector<std::string> take_reports() { return std::exchange(reports_, {}); }
  std::vector<int> take_suspects() { return std::exchange(suspects_, {}); }  ///< Whom a verdict is about to name.
  std::optional<Result> take_result() { return std::exchange(result_, std::nullopt); }

  /// Never, unless the policy `may_end`.
  bool asks_for_end() const { return asks_for_end_; }

  /// The job is being ended for another reason, so its ranks' deaths need no report.
  void expect_end() { is_ending_ = true; }

  /// With `outlives_script`: the scripts of all ranks that can be reached have gone.
  bool is_over() const { return is_over_; }

 private:
  void receive(Message message);
  bool is_concerned(const Status& status);
  void give_notice();
  void check_own_limits(const Status& status);
  void weigh(const FailureDetector::InquiryResult& inquiry);
  bool must_wait(RankStates states, const ScriptVerdict& verdict);
  void report(ScriptRanks ranks, const ScriptVerdict& verdict);
  void conclude(ScriptRanks ranks);
  void serve_status();

  Options options_;
  ScriptPeers peers_;
  FailureDetector detector_;
  double now_ = 0;
  double wants_details_until_ = 0;
  std::pair<bool, Presence> noticed_{false, Presence::present};

  Reminders reminders_;
  struct Due {
    ScriptCause cause;
    double since;
  };
  std::optional<Due> due_;
  bool failure_is_reported_ = false;
  std::vector<std::string> reports_;
  std::vector<int> suspects_;
  std::optional<Result> result_;

  bool asks_for_end_ = false;
  bool is_ending_ = false;
  bool is_over_ = false;

  LocalListener status_listener_{"lockstep-status"};
  FileDescriptor status_client_;
  std::optional<Inquiry> survey_;
  int surveys_ = 0;
};

}  // namespace lockstep

#pragma once

#include <map>

#include "watch/failure_detector.hpp"
#include "watch/mesh.hpp"
#include "watch/observer.hpp"
#include "watch/script/script_state.hpp"

namespace lockstep {

/// One rank's view of a job of scripts: its own state, how to reach the others, and what they have said unasked.
/// A script is never held back at its exit, so what it said last stands in for its answer.
class ScriptPeers final : public Peers, private Watched {
 public:
  ScriptPeers(int rank, int ranks, std::unique_ptr<Mesh> mesh, double timeout_seconds);

  Mesh& mesh() { return *mesh_; }
  const ScriptRank& own() const { return own_; }

  /// Takes this rank's latest state. Returns the time, on a clock that stands still while this process is suspended.
  double look(ScriptRank own);

  void introduce(int rank, const Contact& contact);
  void name(int rank, std::string host, std::string task);

  /// Notes that the sender lives, or keeps its notice.
  void hear(const Message& message);

  /// Sends this rank's state unasked.
  void send_notice(int rank);

  bool knows_of_an_end();

  /// Whether it has said that its script ended well.
  bool has_finished(int rank) const;

  /// What an inquiry has found, and for the ranks that gave no answer, what else is known.
  std::vector<ScriptRank> ranks_in(RankStates states);

  /// As each last described itself unasked.
  std::vector<ScriptRank> ranks_by_notices() const;
  bool is_last_to_end() const;

  Status status() override { return observer_.status(); }
  void add_details(Reply& reply, double /*timeout_seconds*/) override { reply.script = to_text(own_); }
  RankState look_up(int rank) override;
  bool has_left(int rank) override;
  std::span<const int> first_ranks() override { return first_ranks_; }
  void send(int rank, const Message& message) override { mesh_->send(rank, message); }

 private:
  struct Known {
    std::string host;
    std::string task;
    std::optional<double> heard_at;
    std::optional<ScriptRank> notice;
  };

  Position position() const override;
  std::uint64_t advances() const override { return own_.advances; }
  ScriptRank without_answer(int rank, std::optional<double> silent_seconds);

  int rank_;
  std::unique_ptr<Mesh> mesh_;
  ScriptRank own_;
  Observer observer_;
  double now_ = 0;
  std::vector<Known> known_;
  std::map<int, Contact> contacts_;
  std::vector<int> first_ranks_;
  int notices_of_an_end_ = 0;
  std::optional<int> ended_after_;
};

}  // namespace lockstep

#pragma once

#include <map>
#include <string>
#include "core/json.hpp"
#include "launch/kept_time.hpp"
#include "launch/supervisor.hpp"

namespace lockstep {

/// What a job's attempts add up to: its faults, its newest checkpoint and its goodput.
class JobHistory {
 public:
  JobHistory();

  /// What is new of the current attempt since the last call.
  struct News {
    bool began_training = false;  ///< Also when a program turns to its next model.
    bool has_new_checkpoint = false;
  };
  News follow(Supervisor& attempt);

  /// Takes the `failure` object of the current attempt's result.
  void add_fault(const Json& failure);
  /// Another attempt follows, so the job has survived all faults so far.
  void restart();

  double seconds() const;
  /// Each also has its `time`.
  const Json& faults() const { return faults_; }
  /// Null before training.
  Json goodput() const;
  /// Of the last attempt that got so far.
  const TrainingStart& training() const { return training_; }
  /// Of its newest checkpoint, or 0.
  std::uint64_t saved_step() const { return saved_step_; }

  /// Adds `restarts`, `failures_survived` and `goodput`.
  void add_to(Json& result) const;

 private:
  double start_seconds_;
  Json faults_ = Json::array();
  Json survived_ = Json::array();
  TrainingStart training_;
  std::uint64_t saved_step_ = 0;
  // By folder, since a program may train several models.
  std::map<std::string, KeptTime> kept_;
  std::map<std::string, std::uint64_t> highest_steps_;
  bool is_training_ = false;
};

}  // namespace lockstep

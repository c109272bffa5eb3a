#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "lockstep/train.hpp"
#include "options/option_table.hpp"

namespace lockstep {

class Model;
class Samples;
struct RunPlan;

/// What the command line and the tests know of a run, beyond its options.
struct TrainCall {
  std::optional<OptionValues> given;  ///< The options that the user has typed.
  std::string resume_command;
  std::unique_ptr<Backend> backend;  ///< If it is null, the options choose one.

  /// Is handed what a dry run has planned, so that a test can take steps of a large model without its weights.
  std::function<void(Model&, const Samples&, const Samples* eval_samples, const TrainOptions&, const RunPlan&)>
      after_dry_run;
};

Result train(Job& job, const TrainOptions& options, TrainCall call);

}  // namespace lockstep

#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "lockstep/train.hpp"
#include "options/option_table.hpp"

namespace lockstep {

/// What the command line and the tests know of a run, beyond its options.
struct TrainCall {
  std::optional<OptionValues> given;  ///< The options that the user has typed.
  std::string resume_command;
  std::unique_ptr<Backend> backend;  ///< If it is null, the options choose one.
};

Result train(Job& job, const TrainOptions& options, TrainCall call);

}  // namespace lockstep

#pragma once

#include <memory>
#include <string>

#include "cli/job_command.hpp"

namespace lockstep {

/// Set by `lockstep run` to its own part of the command line, for the line that says how to resume.
inline constexpr const char* kLauncherVariable = "LOCKSTEP_LAUNCHER";

std::unique_ptr<JobCommand> make_train_command();

/// Whether `lockstep train` with these arguments would save in a folder of its own choice.
bool needs_default_out(Arguments arguments);

/// A name under runs/ that no other run has.
std::string new_run_folder();

}  // namespace lockstep

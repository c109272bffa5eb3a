#pragma once

#include "cli/command_line.hpp"

namespace lockstep {

/// `lockstep run`, which returns the job's exit code.
int run_command(Arguments arguments);

}  // namespace lockstep

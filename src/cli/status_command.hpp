#pragma once

#include "cli/command_line.hpp"

namespace lockstep {

/// `lockstep status RUN`: tells from a run's folder how its job stands. Returns the exit code.
int status_command(Arguments arguments);

}  // namespace lockstep

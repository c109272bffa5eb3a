#pragma once

#include "cli/option_table.hpp"

namespace lockstep {

/// `lockstep run`, which returns the job's exit code. `commands` are those of this program.
int run_command(Arguments arguments, std::span<const std::string_view> commands);

}  // namespace lockstep

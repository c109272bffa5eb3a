#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep {

/// mpirun starts each rank of a script as `lockstep run --as-rank COMMAND`.
inline constexpr std::string_view kScriptRankArgument = "--as-rank";

/// Meets the other ranks, and agrees with them on a port and an interface. Then it becomes `command`, with the
/// variables that torchrun would set, and with the contacts of all ranks' watchdogs.
[[noreturn]] void become_script_rank(std::span<const std::string> command);

}  // namespace lockstep

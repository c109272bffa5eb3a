#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep {

/// mpirun starts each rank of a script as `lockstep run --as-rank COMMAND`.
inline constexpr std::string_view kScriptRankArgument = "--as-rank";

/// Meets the other ranks, and agrees with them on ports and an interface. Then it runs `command` under a `ScriptAgent`,
/// with the variables from which PyTorch, TensorFlow and JAX learn of the job. Returns the exit code.
int run_script_rank(std::span<const std::string> command);

}  // namespace lockstep

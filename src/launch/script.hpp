#pragma once

// What `lockstep run` does for a Python script before it calls mpirun. script_rank.hpp has what follows.

#include <optional>
#include <span>

#include "launch/plan.hpp"

namespace lockstep {

/// The words that start the Python which `command` names, or which its program's first line does. Empty if neither.
std::vector<std::string> find_python(std::span<const std::string> command);

/// Refuses a Python that lacks the package.
void require_the_package(std::vector<std::string> python, const Environment& environment);

}  // namespace lockstep

#pragma once

#include <optional>
#include <span>

#include "lockstep/result.hpp"

namespace lockstep {

/// The rank that waited least, if the others waited for it long enough to matter. It leaves the host to the caller.
std::optional<Straggler> find_straggler(std::span<const double> waited_seconds, double run_seconds);

/// The line that names it.
std::string describe_straggler(const Straggler& straggler, double run_seconds);

}  // namespace lockstep

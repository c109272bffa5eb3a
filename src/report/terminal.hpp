#pragma once

#include <optional>

namespace lockstep {

/// The width of the terminal on which this process's standard error ends up, if it does.
std::optional<int> terminal_columns();

}  // namespace lockstep

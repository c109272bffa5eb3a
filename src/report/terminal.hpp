#pragma once

#include <optional>

namespace lockstep {

/// Set by `lockstep run`, whose terminal the ranks cannot see.
inline constexpr const char* kColumnsVariable = "LOCKSTEP_COLUMNS";

/// The width of the terminal on which this process's standard error ends up, if it does.
std::optional<int> terminal_columns();

}  // namespace lockstep

#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// Set by `lockstep run`, whose terminal the ranks cannot see.
inline constexpr const char* kColumnsVariable = "LOCKSTEP_COLUMNS";

/// The width of the terminal on which this process's standard error ends up, if it does.
std::optional<int> terminal_columns();

/// A progress bar that is `share` full, with `text`, to fit the terminal as it is now.
std::string progress_bar(double share, std::string_view text);

}  // namespace lockstep

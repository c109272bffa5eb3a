#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/command_line.hpp"

namespace lockstep {

OptionValues options_in_config(const std::string& path);

/// `arguments` with each `--config FILE` replaced by the options in that TOML file which they do not override. Refuses
/// one that `table` does not take, with its file and line.
std::vector<std::string> with_config_expanded(const OptionTable& table, Arguments arguments);

/// A file for `--config`.
std::string to_config(const OptionValues& options);

}  // namespace lockstep

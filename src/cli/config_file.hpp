#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/command_line.hpp"

namespace lockstep {

/// `arguments` with each `--config FILE` replaced by the options in that TOML file which they do not override. Refuses
/// one that `table` does not take, with its file and line.
std::vector<std::string> with_config_expanded(const OptionTable& table, Arguments arguments);

/// A file for `--config`, from options' long names and their values as they were typed.
std::string to_config(const std::map<std::string, std::string>& options);

}  // namespace lockstep

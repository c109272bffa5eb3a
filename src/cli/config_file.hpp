#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/option_table.hpp"

namespace lockstep {

/// `arguments` without `--config FILE`, behind the options that the TOML file holds, which they so override.
std::vector<std::string> with_config_expanded(Arguments arguments);

/// A file for `--config`, from options' long names and their values as they were typed.
std::string to_config(const std::map<std::string, std::string>& options);

}  // namespace lockstep

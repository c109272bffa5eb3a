#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "options/option_table.hpp"

namespace lockstep {

using Arguments = std::span<const std::string>;

/// What the help says beside the options.
struct Usage {
  std::string synopsis;
  std::string summary;
  std::string example;
};

struct ParsedArguments {
  OptionValues given;  ///< As they were typed.
  std::vector<std::string> warnings;
};

/// Sets the table's variables, or refuses. Of an option given twice, the last counts.
ParsedArguments parse_arguments(const OptionTable& table, Arguments arguments);

/// It also serves for arguments that do not parse.
bool asks_for_json(Arguments arguments);
bool asks_for_help(Arguments arguments);
std::string help_for(const OptionTable& table, const Usage& usage);

/// Prints on standard output, once however many ranks were started. Returns the exit code.
int print_once(std::string_view text);

}  // namespace lockstep

#include "cli/command_line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cxxopts.hpp>
#include <utility>

#include "core/console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "watch/launcher.hpp"

namespace lockstep {
namespace {

class Parser : public cxxopts::Options {
 public:
  explicit Parser(const OptionTable& table, const Usage& usage = {}) : Options(usage.synopsis, usage.summary) {
    custom_help("").set_width(100).allow_unrecognised_options();
    for (const Option& option : table.options()) {
      if (std::ranges::find(groups, option.group) == groups.end()) groups.push_back(option.group);
      if (option.value_name.empty()) {
        add_options(option.group)(option.names, option.help);
      } else {
        add_options(option.group)(option.names, option.help, cxxopts::value<std::string>(), option.value_name);
      }
    }
  }

  std::vector<std::string> groups;
};

std::string_view without_value(std::string_view argument) { return argument.substr(0, argument.find('=')); }

cxxopts::ParseResult split_arguments(const OptionTable& table, Arguments arguments) {
  std::vector<const char*> words{"lockstep"};
  for (const std::string& argument : arguments) {
    // cxxopts would take -lr for -l and -r.
    const auto lacks_a_dash = [&](const Option& option) {
      return argument.starts_with('-') && without_value(argument).substr(1) == option.long_name();
    };
    if (std::ranges::any_of(table.options(), lacks_a_dash)) {
      refuse("unknown option {0}; did you mean -{0}?", without_value(argument));
    }
    words.push_back(argument.c_str());
  }
  try {
    return Parser(table).parse(static_cast<int>(words.size()), words.data());
  } catch (const std::exception& error) {
    refuse("{}; see --help", error.what());
  }
}

}  // namespace

ParsedArguments parse_arguments(const OptionTable& table, Arguments arguments) {
  const cxxopts::ParseResult pieces = split_arguments(table, arguments);
  ParsedArguments parsed;
  for (const cxxopts::KeyValue& given : pieces.arguments()) {
    const std::string name = "--" + given.key();
    const bool is_joined = std::ranges::count(arguments, fmt::format("{}={}", name, given.value())) > 0;
    if (given.value().starts_with("--") && !is_joined)
      refuse("{0} needs a value, but {1} follows it; if that is the value, write {0}={1}", name, given.value());
    const Option& option = table.find(name);
    option.set(given.value(), name);
    const std::string earlier = std::exchange(parsed.given[given.key()], given.value());
    if (!option.warns_if_repeated || earlier.empty() || earlier == given.value()) continue;
    parsed.warnings.push_back(fmt::format("warning: {} is given twice, and only the last counts: '{}', not '{}'", name,
                                          given.value(), earlier));
  }
  for (const std::string& argument : pieces.unmatched()) {
    if (argument.starts_with('-')) table.find(without_value(argument));
    refuse("unexpected argument '{}': a value follows its option, in quotes if it has spaces; see --help", argument);
  }
  return parsed;
}

bool asks_for_json(Arguments arguments) {
  bool json = false;
  for (const std::string& word : arguments) {
    if (word == "--json" || word.starts_with("--json=")) json = lower_case(word) != "--json=false";
  }
  return json;
}

bool asks_for_help(Arguments arguments) {
  return std::ranges::any_of(arguments, [](const std::string& word) { return word == "--help" || word == "-h"; });
}

std::string help_for(const OptionTable& table, const Usage& usage) {
  const Parser parser(table, usage);
  return fmt::format("{}\nExample:\n  {}", parser.help(parser.groups), usage.example);
}

int print_once(std::string_view text) {
  const bool first_rank = find_launch().value_or(Launch{}).rank == 0;
  return !first_rank || print_line(text) ? 0 : exit_code_of(FailureKind::storage);
}

}  // namespace lockstep

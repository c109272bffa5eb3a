#include "cli/option_table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cxxopts.hpp>
#include <utility>

#include "core/error.hpp"

namespace lockstep {
namespace {

template <class T>
std::string with_default(const std::string& help, const T& value) {
  return fmt::format("{} (default: {})", help, value);
}

std::string_view without_value(std::string_view argument) { return argument.substr(0, argument.find('=')); }

template <class Target, class Parse>
OptionTable::Setter setter(Target& target, Parse parse) {
  return [&target, parse](const std::string& value, const std::string& option) { target = parse(value, option); };
}

}  // namespace

class OptionTable::Parser : public cxxopts::Options {
 public:
  explicit Parser(const OptionTable& table) : Options(table.usage_, table.summary_) {
    custom_help("").set_width(100).allow_unrecognised_options();
    for (const Option& option : table.options_) {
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

OptionTable::OptionTable(std::string usage, std::string summary, std::string example)
    : usage_(std::move(usage)), summary_(std::move(summary)), example_(std::move(example)) {}

void OptionTable::add(std::string names, std::string value_name, std::string help, Setter set) {
  options_.push_back({group_, std::move(names), std::move(value_name), std::move(help), std::move(set)});
}

void OptionTable::add_flag(std::string names, std::string help, std::function<void(bool)> set) {
  add(std::move(names), "", std::move(help),
      [set = std::move(set)](const std::string& value, const std::string& option) {
        set(parse_choice(value, std::to_array<std::string_view>({"false", "true"}), option) == 1);
      });
}

void OptionTable::add(std::string names, std::string value_name, const std::string& help, std::string& target) {
  const auto non_empty = [](const std::string& value, const std::string& option) {
    if (value.empty()) refuse("{} is empty; give it a value, or leave it out", option);
    return value;
  };
  add(std::move(names), std::move(value_name), target.empty() ? help : with_default(help, target),
      setter(target, non_empty));
}

void OptionTable::add(std::string names, const std::string& help, std::uint64_t& target) {
  add(std::move(names), "N", with_default(help, target), setter(target, parse_count));
}

void OptionTable::add(std::string names, const std::string& help, std::optional<std::uint64_t>& target) {
  add(std::move(names), "N", help, setter(target, parse_count));
}

void OptionTable::add(std::string names, const std::string& help, double& target) {
  add(std::move(names), "X", with_default(help, target), setter(target, parse_real));
}

void OptionTable::add(std::string names, const std::string& help, std::optional<double>& target) {
  add(std::move(names), "X", help, setter(target, parse_real));
}

void OptionTable::add(std::string names, const std::string& help, std::vector<std::string>& target) {
  add(std::move(names), "A,B", help, [&target](const std::string& value, const std::string& option) {
    const std::vector<std::string_view> items = split(value, ',');
    if (std::ranges::count(items, "") > 0) refuse("{} has an empty name in '{}'", option, value);
    target.assign(items.begin(), items.end());
  });
}

void OptionTable::add_seconds(std::string names, const std::string& help, double& target) {
  add(std::move(names), "TIME", with_default(help, fmt::format("{}s", target)), setter(target, parse_seconds));
}

std::string OptionTable::help_for_choice(const std::string& help, std::span<const std::string_view> choices,
                                         std::size_t chosen) {
  return with_default(fmt::format("{}: {}", help, fmt::join(choices, ", ")), choices[chosen]);
}

void OptionTable::parse(Arguments arguments) {
  std::vector<const char*> words{"lockstep"};
  for (const std::string& argument : arguments) {
    // cxxopts would take -lr for -l and -r.
    const auto lacks_a_dash = [&](const Option& option) {
      return argument.starts_with('-') && without_value(argument).substr(1) == option.long_name();
    };
    if (std::ranges::any_of(options_, lacks_a_dash)) {
      refuse("unknown option {0}; did you mean -{0}?", without_value(argument));
    }
    words.push_back(argument.c_str());
  }
  cxxopts::ParseResult parsed;
  try {
    parsed = Parser(*this).parse(static_cast<int>(words.size()), words.data());
  } catch (const std::exception& error) {
    refuse("{}; see --help", error.what());
  }
  for (const cxxopts::KeyValue& given : parsed.arguments()) {
    const std::string option = "--" + given.key();
    if (given.value().starts_with("--")) refuse("{} needs a value, but {} follows it", option, given.value());
    std::ranges::find(options_, given.key(), &Option::long_name)->set(given.value(), option);
    given_[given.key()] = given.value();
  }
  if (!parsed.unmatched().empty()) refuse_unknown(parsed.unmatched().front());
}

void OptionTable::refuse_unknown(const std::string& argument) const {
  if (!argument.starts_with('-')) {
    refuse("unexpected argument '{}': a value follows its option, in quotes if it has spaces; see --help", argument);
  }
  std::vector<std::string> names;
  for (const Option& option : options_) names.push_back(option.long_name());
  const std::string_view name = without_value(argument);
  // Shared dashes would make any two short names look alike.
  const std::string_view word = name.substr(name.starts_with("--") ? 2 : 1);
  const std::string_view closest = closest_name(word, std::vector<std::string_view>(names.begin(), names.end()));
  refuse("unknown option {}; {}", name, closest.empty() ? "see --help" : fmt::format("did you mean --{}?", closest));
}

std::string OptionTable::help() const {
  const Parser parser(*this);
  return fmt::format("{}\nExample:\n  {}", parser.help(parser.groups), example_);
}

}  // namespace lockstep

#include "options/option_table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace lockstep {
namespace {

template <class T>
std::string with_default(const std::string& help, const T& value) {
  return fmt::format("{} (default: {})", help, value);
}

template <class Target, class Parse>
Option::Setter setter(Target& target, Parse parse) {
  return [&target, parse](const std::string& value, const std::string& option) { target = parse(value, option); };
}

template <class Number>
Option::Getter getter(const Number& target) {
  return [&target] { return fmt::to_string(target); };
}

template <class Number>
Option::Getter getter(const Defaulted<Number>& target) {
  return [&target] { return fmt::to_string(target.value()); };
}

template <class Number>
Option::Getter getter(const std::optional<Number>& target) {
  return [&target] { return target ? fmt::to_string(*target) : std::string(kNotGiven); };
}

std::string or_not_given(const std::string& text) { return text.empty() ? std::string(kNotGiven) : text; }

std::string parse_text(const std::string& value, const std::string& option) {
  if (value.empty()) refuse("{} is empty; give it a value, or leave it out", option);
  return value;
}

std::vector<std::string> parse_names(const std::string& value, const std::string& option) {
  const std::vector<std::string_view> items = split(value, ',');
  if (std::ranges::count(items, "") > 0) refuse("{} has an empty name in '{}'", option, value);
  return {items.begin(), items.end()};
}

}  // namespace

Option& Option::must_match(Match who, Getter text) {
  match = who;
  compared = text ? std::move(text) : get;
  return who == Match::ranks ? *this : keep_on_resume();
}

Option& Option::keep_on_resume() {
  is_kept_on_resume = true;
  return *this;
}

Option& Option::replaced_by(std::string name) {
  alternative = std::move(name);
  return *this;
}

Option& Option::warn_if_repeated() {
  warns_if_repeated = true;
  return *this;
}

Option& OptionTable::add(std::string names, std::string value_name, std::string help, Option::Setter set,
                         Option::Getter get) {
  return options_.emplace_back(
      Option{group_, std::move(names), std::move(value_name), std::move(help), std::move(set), std::move(get)});
}

Option& OptionTable::add(std::string names, std::string value_name, const std::string& help, std::string& target) {
  return add(std::move(names), std::move(value_name), target.empty() ? help : with_default(help, target),
             setter(target, parse_text), [&target] { return or_not_given(target); });
}

Option& OptionTable::add(std::string names, const std::string& help, std::uint64_t& target) {
  return add(std::move(names), "N", with_default(help, target), setter(target, parse_count), getter(target));
}

Option& OptionTable::add(std::string names, const std::string& help, std::optional<std::uint64_t>& target) {
  return add(std::move(names), "N", help, setter(target, parse_count), getter(target));
}

Option& OptionTable::add(std::string names, const std::string& help, double& target) {
  return add(std::move(names), "X", with_default(help, target), setter(target, parse_real), getter(target));
}

Option& OptionTable::add(std::string names, const std::string& help, std::optional<double>& target) {
  return add(std::move(names), "X", help, setter(target, parse_real), getter(target));
}

Option& OptionTable::add(std::string names, const std::string& help, Defaulted<std::uint64_t>& target) {
  return add(std::move(names), "N", help, setter(target, parse_count), getter(target));
}

Option& OptionTable::add(std::string names, const std::string& help, Defaulted<double>& target) {
  return add(std::move(names), "X", help, setter(target, parse_real), getter(target));
}

Option& OptionTable::add(std::string names, const std::string& help, std::vector<std::string>& target) {
  const auto joined = [&target] { return or_not_given(fmt::to_string(fmt::join(target, ","))); };
  return add(std::move(names), "A,B", help, setter(target, parse_names), joined).warn_if_repeated();
}

Option& OptionTable::add_seconds(std::string names, const std::string& help, double& target) {
  return add(std::move(names), "TIME", with_default(help, fmt::format("{}s", target)), setter(target, parse_seconds),
             getter(target));
}

Option& OptionTable::add_flag(std::string names, std::string help, bool& target, bool when_given) {
  const auto parse = [when_given](const std::string& value, const std::string& option) {
    return (parse_choice(value, std::to_array<std::string_view>({"false", "true"}), option) == 1) == when_given;
  };
  return add(std::move(names), "", std::move(help), setter(target, parse),
             [&target, when_given] { return std::string(target == when_given ? kGiven : kNotGiven); });
}

std::string OptionTable::help_for_choice(const std::string& help, std::span<const std::string_view> choices,
                                         std::size_t chosen) {
  return with_default(fmt::format("{}: {}", help, fmt::join(choices, ", ")), choices[chosen]);
}

bool OptionTable::has(std::string_view long_name) const {
  return std::ranges::count(options_, long_name, &Option::long_name) > 0;
}

const Option& OptionTable::find(std::string_view typed) const {
  // Shared dashes would make any two short names look alike.
  const std::string_view word = typed.substr(typed.starts_with("--") ? 2 : 1);
  std::vector<std::string> names;
  for (const Option& option : options_) {
    if (names.emplace_back(option.long_name()) == word && typed.starts_with("--")) return option;
  }
  const std::string_view closest = closest_name(word, std::vector<std::string_view>(names.begin(), names.end()));
  refuse("unknown option {}; {}", typed, closest.empty() ? "see --help" : fmt::format("did you mean --{}?", closest));
}

}  // namespace lockstep

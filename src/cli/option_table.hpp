#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

namespace lockstep {

using Arguments = std::span<const std::string>;

/// A command's options, each bound to the variable that it sets. That variable's first value is shown as the default.
class OptionTable {
 public:
  /// Gets the value, and the option's name for messages.
  using Setter = std::function<void(const std::string& value, const std::string& option)>;

  OptionTable(std::string usage, std::string summary, std::string example);

  /// Heads the options that follow in the help.
  void group(std::string title) { group_ = std::move(title); }

  // `names` is "batch-size", or "b,minbytes" with a short form.
  void add(std::string names, std::string value_name, std::string help, Setter set);
  void add_flag(std::string names, std::string help, std::function<void(bool)> set);
  void add(std::string names, std::string value_name, const std::string& help, std::string& target);
  void add(std::string names, const std::string& help, std::uint64_t& target);
  void add(std::string names, const std::string& help, std::optional<std::uint64_t>& target);
  void add(std::string names, const std::string& help, double& target);
  void add(std::string names, const std::string& help, std::optional<double>& target);
  /// A list, with commas between its items.
  void add(std::string names, const std::string& help, std::vector<std::string>& target);
  void add_seconds(std::string names, const std::string& help, double& target);

  template <class Enum, std::size_t N>
  void add(std::string names, const std::string& help, Enum& target, const std::array<std::string_view, N>& choices) {
    add(std::move(names), "NAME", help_for_choice(help, choices, static_cast<std::size_t>(target)),
        [&](const std::string& value, const std::string& option) {
          target = parse_enum<Enum>(value, choices, option);
        });
  }

  /// Sets the variables, or refuses. Of an option given twice, the last counts.
  void parse(Arguments arguments);

  /// What `parse` found, by long name.
  const std::map<std::string, std::string>& given() const { return given_; }

  std::string help() const;

 private:
  struct Option {
    std::string group;
    std::string names;
    std::string value_name;  ///< Empty for a flag.
    std::string help;
    Setter set;

    std::string long_name() const { return names.substr(names.find(',') + 1); }
  };
  class Parser;

  static std::string help_for_choice(const std::string& help, std::span<const std::string_view> choices,
                                     std::size_t chosen);
  [[noreturn]] void refuse_unknown(const std::string& argument) const;

  std::string usage_;
  std::string summary_;
  std::string example_;
  std::string group_;
  std::vector<Option> options_;
  std::map<std::string, std::string> given_;
};

}  // namespace lockstep

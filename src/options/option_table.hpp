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
#include "lockstep/defaulted.hpp"

namespace lockstep {

/// Who must have the same value of an option.
enum class Match {
  nobody,
  ranks,
  checkpoints,         ///< And ranks. Stored unless it has its default, so that older checkpoints match a new option.
  checkpoints_always,  ///< Like `checkpoints`, but stored whatever its value.
};

/// The text of an option that has no value.
inline constexpr std::string_view kNotGiven = "not given";
inline constexpr std::string_view kGiven = "given";

/// Options' values as text, by their long names.
using OptionValues = std::map<std::string, std::string>;

struct Option {
  /// Gets the value, and the option's name for messages.
  using Setter = std::function<void(const std::string& value, const std::string& option)>;
  using Getter = std::function<std::string()>;

  std::string group;
  std::string names;       ///< "batch-size", or "b,minbytes" with a short form.
  std::string value_name;  ///< Empty for a flag.
  std::string help;
  Setter set;
  Getter get;       ///< The value as `set` takes it, or `kNotGiven`. A flag that is set gives `kGiven`.
  Getter compared;  ///< The text that must match. Checkpoints hold it, so it is never reworded.
  Match match = Match::nobody;
  bool warns_if_repeated = false;
  bool is_kept_on_resume = false;
  std::string alternative;  ///< The long name of an option that stands in for this one.

  std::string long_name() const { return names.substr(names.find(',') + 1); }

  bool is_overridden_by(const OptionValues& given) const {
    return given.contains(long_name()) || given.contains(alternative);
  }

  /// `text` replaces the value's own, where that says too much or too little.
  Option& must_match(Match who, Getter text = {});

  /// A resumed run that does not give it takes the checkpoint's value, as it does for all that checkpoints must match.
  Option& keep_on_resume();

  /// Giving that option drops the value that this one has in a config file or a checkpoint.
  Option& replaced_by(std::string name);

  /// For an option whose values a user could expect to add up.
  Option& warn_if_repeated();
};

/// A command's options, each bound to the variable that it sets, whose first value is its default. The command line,
/// TOML files, the help, and the comparisons of ranks and of checkpoints all read this.
class OptionTable {
 public:
  /// Heads the options that follow in the help.
  void group(std::string title) { group_ = std::move(title); }

  // What these return holds until the next is called.
  Option& add(std::string names, std::string value_name, std::string help, Option::Setter set, Option::Getter get = {});
  Option& add(std::string names, std::string value_name, const std::string& help, std::string& target);
  Option& add(std::string names, const std::string& help, std::uint64_t& target);
  Option& add(std::string names, const std::string& help, std::optional<std::uint64_t>& target);
  Option& add(std::string names, const std::string& help, double& target);
  Option& add(std::string names, const std::string& help, std::optional<double>& target);
  Option& add(std::string names, const std::string& help, Defaulted<std::uint64_t>& target);
  Option& add(std::string names, const std::string& help, Defaulted<double>& target);
  /// A list, with commas between its items.
  Option& add(std::string names, const std::string& help, std::vector<std::string>& target);
  Option& add_seconds(std::string names, const std::string& help, double& target);
  /// Giving the flag sets `target` to `when_given`.
  Option& add_flag(std::string names, std::string help, bool& target, bool when_given = true);

  template <class Enum, std::size_t N>
  Option& add(std::string names, const std::string& help, Enum& target,
              const std::array<std::string_view, N>& choices) {
    return add(
        std::move(names), "NAME", help_for_choice(help, choices, static_cast<std::size_t>(target)),
        [&](const std::string& value, const std::string& option) { target = parse_enum<Enum>(value, choices, option); },
        [&] { return name_in(choices, target); });
  }

  std::span<const Option> options() const { return options_; }

  bool has(std::string_view long_name) const;

  /// The option that was typed as `typed`, such as "--lr". Refuses an unknown one, and names the nearest.
  const Option& find(std::string_view typed) const;

 private:
  static std::string help_for_choice(const std::string& help, std::span<const std::string_view> choices,
                                     std::size_t chosen);

  std::string group_;
  std::vector<Option> options_;
};

}  // namespace lockstep

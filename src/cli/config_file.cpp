#include "cli/config_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kConfigOption = "--config";

std::string text_of(const toml::node& value, const std::string& path) {
  if (const auto* const text = value.as_string()) return text->get();
  if (const auto* const whole = value.as_integer()) return fmt::to_string(whole->get());
  if (const auto* const real = value.as_floating_point()) return fmt::to_string(real->get());
  if (const auto* const flag = value.as_boolean()) return fmt::to_string(flag->get());
  const toml::array* const list = value.as_array();
  if (list == nullptr)
    refuse("{}, line {}: a value is text, a number, true, false or a list", path, value.source().begin.line);
  std::vector<std::string> items;
  for (const toml::node& item : *list) items.push_back(text_of(item, path));
  return fmt::to_string(fmt::join(items, ","));
}

// A section's name only groups its options.
void collect(const toml::table& table, const std::string& path, std::map<std::string, std::string>& options) {
  for (const auto& [key, value] : table) {
    if (const toml::table* const section = value.as_table()) {
      collect(*section, path, options);
      continue;
    }
    std::string name = lower_case(key.str());
    std::ranges::replace(name, '_', '-');
    if (!options.emplace(name, text_of(value, path)).second) refuse("{} sets {} twice", path, name);
  }
}

std::map<std::string, std::string> read_config(const std::string& path) {
  if (std::error_code unreadable; std::filesystem::is_directory(path, unreadable))
    refuse("{} is a folder; name a file", path);
  std::map<std::string, std::string> options;
  try {
    collect(toml::parse_file(path), path, options);
  } catch (const toml::parse_error& error) {
    const toml::source_position place = error.source().begin;
    refuse("{}{}: {}", path, place ? fmt::format(", line {}, column {}", place.line, place.column) : "",
           error.description());
  }
  return options;
}

}  // namespace

std::vector<std::string> with_config_expanded(Arguments arguments) {
  std::vector<std::string> from_files;
  std::vector<std::string> typed;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word != kConfigOption && !word.starts_with(fmt::format("{}=", kConfigOption))) {
      typed.push_back(word);
      continue;
    }
    if (word == kConfigOption && ++i == arguments.size()) refuse("{} needs a file", kConfigOption);
    for (const auto& [name, value] :
         read_config(word == kConfigOption ? arguments[i] : word.substr(kConfigOption.size() + 1))) {
      from_files.push_back(fmt::format("--{}={}", name, value));
    }
  }
  from_files.insert(from_files.end(), typed.begin(), typed.end());
  return from_files;
}

std::string to_config(const std::map<std::string, std::string>& options) {
  toml::table table;
  for (const auto& [name, value] : options) table.insert(name, value);
  std::ostringstream text;
  text << "# lockstep train --config FILE repeats this run, from the folder in which it was started.\n"
       << table << '\n';
  return text.str();
}

}  // namespace lockstep

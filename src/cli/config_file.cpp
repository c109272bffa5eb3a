#include "cli/config_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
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

struct Entry {
  std::string value;
  std::string place;
};
using Entries = std::map<std::string, Entry>;

// A section's name only groups its options.
void collect(const toml::table& table, const std::string& path, Entries& entries) {
  for (const auto& [key, value] : table) {
    if (const toml::table* const section = value.as_table()) {
      collect(*section, path, entries);
      continue;
    }
    std::string name = lower_case(key.str());
    std::ranges::replace(name, '_', '-');
    const Entry entry{text_of(value, path), fmt::format("{}, line {}", path, value.source().begin.line)};
    const auto [other, is_new] = entries.emplace(name, entry);
    if (!is_new) refuse("{} sets {} twice: see also {}", entry.place, name, other->second.place);
  }
}

// The place of the last character of the string that opens at `start`.
std::size_t end_of_string(std::string_view text, std::size_t start) {
  const std::string triple(3, text[start]);
  const std::string quote = text.substr(start, 3) == triple ? triple : triple.substr(2);
  std::size_t at = start + quote.size();
  while (at < text.size() && text.substr(at, quote.size()) != quote) at += quote[0] == '"' && text[at] == '\\' ? 2 : 1;
  // Such a string may end in quotes of its own.
  return quote == triple ? std::min(text.find_first_not_of(quote, at), text.size()) - 1 : at;
}

// Each dot in a key nests a table, and toml++ walks them by recursion, with no limit of its own.
void refuse_deep_keys(std::string_view text, const std::string& path) {
  constexpr std::size_t kMaxDots = 1000;
  std::size_t dots = 0;
  for (std::size_t at = 0; (at = text.find_first_of("#\"'.", at)) < text.size(); ++at) {
    if (text[at] != '.') {
      at = text[at] == '#' ? std::min(text.find('\n', at), text.size()) : end_of_string(text, at);
    } else if (++dots > kMaxDots) {
      refuse("{}, line {}: the file's keys and numbers have more than the limit of {} dots", path,
             1 + std::ranges::count(text.substr(0, at), '\n'), format_count(kMaxDots));
    }
  }
}

std::string read_config_text(const std::string& path) {
  constexpr std::size_t kMaxBytes = std::size_t{8} << 20;
  if (std::error_code unreadable; std::filesystem::is_directory(path, unreadable))
    refuse("{} is a folder; name a file", path);
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot read {}: {}", path, errno_text());
  std::string text(kMaxBytes + 1, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (text.size() > kMaxBytes) refuse("{} is larger than the limit of {}", path, format_bytes(kMaxBytes));
  return text;
}

Entries read_config(const std::string& path) {
  const std::string text = read_config_text(path);
  refuse_deep_keys(text, path);
  Entries entries;
  try {
    collect(toml::parse(text), path, entries);
  } catch (const toml::parse_error& error) {
    const toml::source_position place = error.source().begin;
    refuse("{}, line {}, column {}: {}", path, place.line, place.column, error.description());
  }
  return entries;
}

}  // namespace

OptionValues options_in_config(const std::string& path) {
  OptionValues values;
  for (const auto& [name, entry] : read_config(path)) values[name] = entry.value;
  return values;
}

std::vector<std::string> with_config_expanded(const OptionTable& table, Arguments arguments) {
  std::vector<std::string> files;
  std::vector<std::string> typed;
  OptionValues given;  // Only their names matter.
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const std::string name = word.substr(0, word.find('='));
    if (name != kConfigOption) {
      typed.push_back(word);
      if (name.starts_with("--")) given[name.substr(2)];
      continue;
    }
    if (word == kConfigOption && ++i == arguments.size()) refuse("{} needs a file", kConfigOption);
    files.push_back(word == kConfigOption ? arguments[i] : word.substr(kConfigOption.size() + 1));
  }
  std::vector<std::string> expanded;
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    const Entries entries = read_config(*file);
    // Such as a file that an editor has not saved yet. Its run would train on synthetic data.
    if (entries.empty() && files.size() == 1 && table.has("data") && !given.contains("data"))
      refuse("{} sets no option, and --data is not given; is that the right file?", *file);
    for (const auto& [name, entry] : entries) {
      try {
        const Option& option = table.find("--" + name);
        if (option.is_overridden_by(given)) continue;
        option.set(entry.value, "--" + name);  // Now, while its place is known.
        expanded.push_back(fmt::format("--{}={}", name, entry.value));
      } catch (const Error& error) {
        refuse("{}: {}", entry.place, error.what());
      }
    }
    for (const auto& entry : entries) given[entry.first];
  }
  expanded.insert(expanded.end(), typed.begin(), typed.end());
  return expanded;
}

std::string to_config(const OptionValues& options) {
  toml::table table;
  for (const auto& [name, value] : options) table.insert(name, value);
  std::ostringstream text;
  text << "# lockstep train --config FILE repeats this run, from the folder in which it was started.\n"
       << table << '\n';
  return text.str();
}

}  // namespace lockstep

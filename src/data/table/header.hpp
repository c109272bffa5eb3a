#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"
#include "data/table/table_file.hpp"

namespace lockstep {

/// Finds the columns of one file by their names.
class Header {
 public:
  Header(const std::string& file, const TableHeader& found, std::size_t width)
      : file_(file), has_names_(found.has_names), names_(std::span(found.names).first(width)) {
    for (std::size_t i = 0; i < size(); ++i) places_.emplace(key_of(name(i)), i);
  }

  const std::string& file() const { return file_; }
  std::size_t size() const { return names_.size(); }
  const std::string& name(std::size_t place) const { return names_[place]; }

  /// pandas writes its index without a name, and calls it "Unnamed: 0" once it has read that back.
  bool is_index(std::size_t place) const {
    return (place == 0 && name(0).empty()) || name(place) == "Unnamed: 0" || name(place).starts_with("__index_level_");
  }

  bool has(const std::string& wanted) const { return places_.contains(key_of(wanted)); }

  /// The exact spelling wins over another letter case.
  std::size_t find(const std::string& wanted) const {
    std::vector<std::size_t> found;
    for (auto [at, end] = places_.equal_range(key_of(wanted)); at != end; ++at) found.push_back(at->second);
    const auto differs = [&](std::size_t place) { return name(place) != wanted; };
    if (!std::ranges::all_of(found, differs)) std::erase_if(found, differs);
    if (found.size() == 1) return found.front();
    if (found.size() > 1) {
      refuse("{}: columns {} and {} are both named '{}'; rename one", file_, found[0] + 1, found[1] + 1, wanted);
    }
    if (has_names_) refuse("{} has no column '{}', only {}", file_, wanted, format_list(names_, 20));
    refuse("{} has no column '{}': it has no header, so its columns go by the numbers 1 to {}; see --header", file_,
           wanted, size());
  }

  /// A list was cut at every comma, so its `items` may be the pieces of names. Unless each is a name by itself, the
  /// longest runs that are names count.
  std::vector<std::string> names_in(const std::vector<std::string>& items) const {
    constexpr std::size_t kMaxPieces = 32;
    if (std::ranges::all_of(items, [&](const std::string& item) { return has(item); })) return items;
    std::vector<std::string> names;
    for (std::span<const std::string> rest = items; !rest.empty();) {
      const auto joined = [&](std::size_t count) { return fmt::to_string(fmt::join(rest.first(count), ",")); };
      std::size_t count = std::min(rest.size(), kMaxPieces);
      while (count > 1 && !has(joined(count))) --count;
      names.push_back(count > 1 ? name(find(joined(count))) : rest.front());
      rest = rest.subspan(count);
    }
    return names;
  }

  std::vector<std::size_t> find_all(const std::vector<std::string>& items) const {
    std::vector<std::size_t> places;
    for (const std::string& wanted : names_in(items)) places.push_back(find(wanted));
    return places;
  }

  /// The names that --label-column lists.
  std::vector<std::string> label_names(const std::string& option) const {
    if (has(option)) return {option};
    const std::vector<std::string_view> items = split(option, ',');
    return names_in({items.begin(), items.end()});
  }

  /// The places that are neither ignored nor an index.
  std::vector<std::size_t> offered(const ReadOptions& options) const {
    std::vector<std::size_t> places = find_all(options.columns);
    for (std::size_t i = 0; options.columns.empty() && i < size(); ++i) {
      if (!is_index(i)) places.push_back(i);
    }
    for (const std::size_t ignored : find_all(options.ignore_columns)) std::erase(places, ignored);
    return places;
  }

 private:
  // A name's key ignores the letter case, the spaces round commas, and quotes round it all.
  static std::string key_of(std::string_view name) {
    if (name.size() > 2 && name.front() == '"' && name.back() == '"') name = name.substr(1, name.size() - 2);
    return casefold(fmt::to_string(fmt::join(split(name, ','), ",")));
  }

  const std::string& file_;
  bool has_names_;
  std::span<const std::string> names_;
  std::multimap<std::string, std::size_t> places_;
};

}  // namespace lockstep

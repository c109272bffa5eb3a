#include "data/table/column_choice.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

class Header {
 public:
  Header(const std::string& file, const Dialect& dialect, std::size_t width)
      : file_(file), dialect_(dialect), width_(width) {
    for (std::size_t i = 0; i < size(); ++i) places_.emplace(caseless(name(i)), i);
  }

  std::size_t size() const { return width_; }
  const std::string& name(std::size_t place) const { return dialect_.names[place]; }

  /// pandas writes its index without a name, and calls it "Unnamed: 0" once it has read that back.
  bool is_index(std::size_t place) const { return (place == 0 && name(0).empty()) || name(place) == "Unnamed: 0"; }

  /// The exact spelling wins over another letter case.
  std::size_t find(const std::string& wanted) const {
    std::vector<std::size_t> found;
    for (auto [at, end] = places_.equal_range(caseless(trim(wanted))); at != end; ++at) found.push_back(at->second);
    const auto differs = [&](std::size_t place) { return name(place) != wanted; };
    if (!std::ranges::all_of(found, differs)) std::erase_if(found, differs);
    if (found.size() == 1) return found.front();
    if (found.size() > 1) {
      refuse("{}: columns {} and {} are both named '{}'; rename one", file_, found[0] + 1, found[1] + 1, wanted);
    }
    if (dialect_.has_header)
      refuse("{} has no column '{}', only {}", file_, wanted, format_list(std::span(dialect_.names).first(width_), 20));
    refuse("{} has no column '{}': it has no header, so its columns go by the numbers 1 to {}", file_, wanted, size());
  }

  std::vector<std::size_t> find_all(const std::vector<std::string>& names) const {
    std::vector<std::size_t> places;
    places.reserve(names.size());
    for (const std::string& wanted : names) places.push_back(find(wanted));
    return places;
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
  const std::string& file_;
  const Dialect& dialect_;
  std::size_t width_;
  std::multimap<std::string, std::size_t> places_;
};

std::vector<std::string> names_for_model(const DataSource& source, const Encoding& saved) {
  std::vector<std::string> names;
  for (const InputColumn& column : saved.columns) {
    if (column.categories.empty() && (column.width != 1 || column.holds_bytes)) {
      refuse("the model's '{}' is a list of values, which {} cannot supply", column.name, source.data);
    }
    names.push_back(column.name);
  }
  if (source.needs_labels)
    names.push_back(source.read.label_column.empty() ? saved.label_column : source.read.label_column);
  return names;
}

std::vector<std::string> names_by_options(const DataSource& source, const std::string& file, const Header& header) {
  const ReadOptions& options = source.read;
  std::vector<std::size_t> places = header.offered(options);
  const bool only_features = !source.needs_labels && options.label_column.empty() && places.size() == source.features;
  if (!only_features && !places.empty()) {
    const std::size_t last = options.columns.empty() ? places.back() : header.size() - 1;
    const std::size_t label = options.label_column.empty() ? last : header.find(options.label_column);
    std::erase(places, label);
    if (source.needs_labels && !places.empty()) places.push_back(label);
  }
  if (places.empty()) {
    refuse("{} has no column to learn from beside the label; commas, semicolons, tabs or | must separate them", file);
  }
  std::vector<std::string> names;
  for (const std::size_t place : places) {
    if (header.name(place).empty()) refuse("{}: column {} has no name in the header; give it one", file, place + 1);
    names.push_back(header.name(place));
  }
  return names;
}

std::size_t number_of(const std::string& column) { return static_cast<std::size_t>(number_in(column).value_or(0)); }

// Where the features of a model whose table had no header are, among `width` columns. The file may have the features
// alone, or all columns but the label, or all. Empty if it is too narrow for them.
std::vector<std::size_t> unnamed_features_in(const Encoding& saved, std::size_t width) {
  std::vector<std::size_t> numbers;
  for (const InputColumn& column : saved.columns) numbers.push_back(number_of(column.name));
  std::vector<std::size_t> ascending = numbers;
  std::ranges::sort(ascending);
  const bool lacks_label = width + 1 == saved.unnamed_columns;
  std::vector<std::size_t> places;
  for (const std::size_t number : numbers) {
    const std::size_t among_features = std::ranges::lower_bound(ascending, number) - ascending.begin();
    const std::size_t among_all = number - (lacks_label && number > number_of(saved.label_column) ? 2 : 1);
    places.push_back(width == numbers.size() ? among_features : among_all);
    if (places.back() >= width) return {};
  }
  return places;
}

// Empty cells at the end of all first rows may be gaps, or come from a separator that ends each row.
std::optional<ColumnPlaces> place_unnamed(const Encoding& saved, const std::string& file, const Dialect& dialect) {
  std::optional<ColumnPlaces> found;
  for (std::size_t width = dialect.filled_columns; width <= dialect.names.size(); ++width) {
    std::vector<std::size_t> used = unnamed_features_in(saved, width);
    if (used.empty()) continue;
    if (found && found->used != used) {
      refuse(
          "{} has no header, and its rows end in a separator, so it may have {} columns or {}; give it exactly "
          "the model's {}, with NA for a gap",
          file, found->width, width, format_count(used.size(), "feature"));
    }
    found = ColumnPlaces{std::move(used), {}, width};
    if (width >= saved.unnamed_columns) break;
  }
  return found;
}

}  // namespace

HeaderHints ColumnChoice::header_hints() const {
  std::vector<std::string> known = names_;
  for (const auto* names : {&source_.read.columns, &source_.read.ignore_columns, &source_.kept_columns}) {
    known.insert(known.end(), names->begin(), names->end());
  }
  known.push_back(source_.read.label_column);
  const Encoding* const saved = saved_columns(source_);
  if (saved == nullptr) return {known};
  for (const InputColumn& column : saved->columns) known.push_back(column.name);
  return {known, saved->unnamed_columns > 0};
}

ColumnPlaces ColumnChoice::place_in(const std::string& file, const Dialect& dialect, std::vector<std::string>& notes) {
  const Header header(file, dialect, dialect.filled_columns);
  const Encoding* const saved = saved_columns(source_);
  if (names_.empty()) {
    first_file_ = file;
    names_ = saved != nullptr ? names_for_model(source_, *saved) : names_by_options(source_, file, header);
    if (!dialect.has_header) notes.push_back(file + " has no header, so its columns go by number, from 1");
    if (header.is_index(0)) notes.push_back(file + ": the unnamed first column is taken for an index, and left out");
  }
  if (dialect.has_header &&
      std::ranges::any_of(dialect.names, [](const auto& name) { return number_in(name).has_value(); })) {
    notes.push_back(
        fmt::format("{}: line {} is taken for a header, though it holds numbers", file, dialect.first_line - 1));
  }
  if (dialect.has_title) {
    notes.push_back(fmt::format("{}: the data starts at line {}, below a title", file, dialect.first_line));
  }
  if (saved != nullptr && saved->unnamed_columns > 0 && !dialect.has_header && !source_.needs_labels) {
    if (std::optional<ColumnPlaces> places = place_unnamed(*saved, file, dialect)) {
      places->kept = Header(file, dialect, places->width).find_all(source_.kept_columns);
      return *places;
    }
  }
  ColumnPlaces places{header.find_all(names_), header.find_all(source_.kept_columns), header.size()};
  if (saved == nullptr && file != first_file_) {
    const std::set<std::size_t> used(places.used.begin(), places.used.end());
    for (const std::size_t place : header.offered(source_.read)) {
      if (used.contains(place) || !source_.needs_labels) continue;
      refuse("{} has the column '{}', which {} lacks; name those to use with --columns", file, header.name(place),
             first_file_);
    }
  }
  return places;
}

}  // namespace lockstep

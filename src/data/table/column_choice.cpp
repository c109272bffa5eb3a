#include "data/table/column_choice.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"
#include "data/table/header.hpp"
#include "data/table/table_options.hpp"

namespace lockstep {
namespace {

bool is_in_single_quotes(const std::string& text) {
  return text.size() > 1 && text.front() == '\'' && text.back() == '\'';
}

bool has_single_quotes(const Encoding& encoding) {
  const auto has_them = [](const InputColumn& column) {
    return is_in_single_quotes(column.name) || std::ranges::any_of(column.categories, is_in_single_quotes);
  };
  return std::ranges::any_of(encoding.columns, has_them) || is_in_single_quotes(encoding.label_column) ||
         std::ranges::any_of(encoding.class_names, is_in_single_quotes);
}

std::size_t number_of(const std::string& column) { return static_cast<std::size_t>(number_in(column).value_or(0)); }

// Where the features of a model whose table had no header are, among `width` columns. The file may have the features
// alone, or all columns but the labels, or all. Empty if it is too narrow for them.
std::vector<std::size_t> unnamed_features_in(const Encoding& saved, std::size_t width) {
  std::vector<std::size_t> numbers;
  for (const InputColumn& column : saved.columns) numbers.push_back(number_of(column.name));
  std::vector<std::size_t> ascending = numbers;
  std::ranges::sort(ascending);
  std::vector<std::string> absent = saved.label_columns();
  if (width + absent.size() != saved.unnamed_columns) absent.clear();
  std::vector<std::size_t> places;
  for (const std::size_t number : numbers) {
    const std::size_t among_features = std::ranges::lower_bound(ascending, number) - ascending.begin();
    const std::size_t among_all =
        number - 1 - std::ranges::count_if(absent, [&](const std::string& label) { return number_of(label) < number; });
    places.push_back(width == numbers.size() ? among_features : among_all);
    if (places.back() >= width) return {};
  }
  return places;
}

// Empty cells at the end of all first rows may be gaps, or come from a separator that ends each row.
std::optional<ColumnPlaces> place_unnamed(const Encoding& saved, const std::string& file, const TableHeader& header) {
  std::optional<ColumnPlaces> found;
  for (std::size_t width = header.filled_columns; width <= header.names.size(); ++width) {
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
  const ReadOptions& read = source_.read;
  HeaderHints hints;
  std::vector<std::string>& known = hints.known_names;
  for (const auto* names : {&read.columns, &read.ignore_columns, &read.categorical, &source_.kept_columns})
    known.insert(known.end(), names->begin(), names->end());
  for (const ChosenColumn& column : columns_) known.push_back(column.name);
  for (const EmbedRequest& request : parse_embed(read.embed)) known.push_back(request.column);
  for (const std::string_view label : split(read.label_column, ',')) known.emplace_back(label);
  known.push_back(read.label_column);
  const Encoding* const earlier = earlier_encoding(source_);
  hints.keeps_single_quotes =
      std::ranges::any_of(known, is_in_single_quotes) || (earlier != nullptr && has_single_quotes(*earlier));
  if (const Encoding* const saved = saved_columns(source_)) {
    for (const InputColumn& column : saved->columns) known.push_back(column.name);
    hints.is_unlikely = saved->unnamed_columns > 0;
    hints.may_be_one_column = saved->columns.size() == 1 && !source_.needs_labels;
  }
  return hints;
}

void ColumnChoice::choose_by_model(const Encoding& saved, const Header& header) {
  for (const InputColumn& column : saved.columns) {
    if (!column.is_encoded() && (column.width != 1 || column.holds_bytes))
      refuse("the model's '{}' is a list of values, which {} cannot supply", column.name, source_.data);
    columns_.push_back({column.name, column.is_declared, column.vocabulary ? column.vocabulary->vector_width : 0});
  }
  if (!source_.needs_labels) return;
  const std::string& option = source_.read.label_column;
  std::vector<std::string> names = option.empty() ? saved.label_columns() : header.label_names(option);
  // Each of several outputs keeps its own label, in whatever order they are given.
  if (!source_.has_new_labels && std::ranges::is_permutation(names, saved.several_labels, {}, casefold, casefold))
    names = saved.several_labels;
  for (const std::string& name : names) columns_.push_back({name, saved.label_is_declared && !source_.has_new_labels});
  labels_ = columns_.size() - saved.columns.size();
}

void ColumnChoice::choose_by_options(const Header& header) {
  const ReadOptions& options = source_.read;
  std::vector<std::size_t> places = header.offered(options);
  const bool only_features = !source_.needs_labels && options.label_column.empty() && places.size() == source_.features;
  std::vector<std::size_t> labels;
  if (!options.label_column.empty()) {
    labels = header.find_all(header.label_names(options.label_column));
  } else if (!only_features && !places.empty()) {
    const std::vector<std::size_t> all = header.offered({});
    labels = {options.columns.empty() || all.empty() ? places.back() : all.back()};
  }
  for (const std::size_t label : labels) {
    if (std::ranges::count(labels, label) > 1) refuse("--label-column names '{}' twice", header.name(label));
    std::erase(places, label);
  }
  if (places.empty())
    refuse("{} has no column to learn from beside the label; if it has several, give their --separator", header.file());
  labels_ = source_.needs_labels ? labels.size() : 0;
  if (source_.needs_labels) places.insert(places.end(), labels.begin(), labels.end());
  for (const std::size_t place : places) {
    if (header.name(place).empty())
      refuse("{}: column {} has no name in the header; give it one", header.file(), place + 1);
    columns_.push_back({header.name(place)});
  }
}

// A model's own columns cannot be declared otherwise. The options that it was trained with may be given again, though.
void ColumnChoice::declare(const Header& header, const std::string& name, std::size_t vector_width) {
  const Encoding* const saved = saved_columns(source_);
  if (saved != nullptr && !header.has(name)) return;
  const std::string_view option = vector_width > 0 ? "--embed" : "--categorical";
  const std::size_t place = header.find(name);
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    ChosenColumn& column = columns_[i];
    if (header.find(column.name) != place) continue;
    const bool is_label = i + labels_ >= columns_.size();
    if (is_label && (vector_width > 0 || labels_ > 1))
      refuse("{} names '{}', which is {}; leave it out", option, name,
             labels_ > 1 ? "one of several labels" : "the label");
    if (saved != nullptr && !(is_label && source_.has_new_labels)) {
      const bool has_categories = !(is_label ? saved->class_names : saved->columns[i].categories).empty();
      if (vector_width > 0 ? vector_width == column.vector_width : has_categories) return;
      refuse("{} names '{}', which the model reads otherwise; leave it out, or train a new model", option, name);
    }
    if (!source_.is_for_training && !is_label)
      refuse("{} needs the values of '{}' in training, which the weights do not hold; leave it out", option, name);
    if (column.vector_width > 0) refuse("--embed and --categorical name '{}' twice; keep one", name);
    column = {column.name, true, vector_width};
    return;
  }
  if (saved == nullptr && source_.is_for_training && vector_width > 0)
    refuse("--embed names '{}', which --columns or --ignore-columns leaves out", name);
}

void ColumnChoice::refuse_further_columns(const Header& header, const ColumnPlaces& places) const {
  const std::set<std::size_t> used(places.used.begin(), places.used.end());
  for (const std::size_t place : header.offered(source_.read)) {
    if (used.contains(place)) continue;
    refuse("{} has the column '{}', which {} lacks; name those to use with --columns", header.file(),
           header.name(place), first_file_);
  }
}

ColumnPlaces ColumnChoice::place_in(const std::string& file, const TableHeader& found,
                                    std::vector<std::string>& notes) {
  const Header header(file, found, found.filled_columns);
  const Encoding* const saved = saved_columns(source_);
  const bool is_first = columns_.empty();
  if (is_first) {
    first_file_ = file;
    saved != nullptr ? choose_by_model(*saved, header) : choose_by_options(header);
    kept_names_ = header.names_in(source_.kept_columns);
    if (!found.has_names) notes.push_back(file + " has no header, so its columns go by number, from 1");
    if (header.is_index(0)) notes.push_back(file + ": the unnamed first column is taken for an index, and left out");
  }
  notes.insert(notes.end(), found.notes.begin(), found.notes.end());
  if (saved != nullptr && saved->unnamed_columns > 0 && !found.has_names && !source_.needs_labels) {
    if (std::optional<ColumnPlaces> places = place_unnamed(*saved, file, found)) {
      places->kept = Header(file, found, places->width).find_all(kept_names_);
      return *places;
    }
  }
  ColumnPlaces places{{}, header.find_all(kept_names_), header.size()};
  for (const ChosenColumn& column : columns_) places.used.push_back(header.find(column.name));
  if (is_first) {
    for (const EmbedRequest& request : parse_embed(source_.read.embed))
      declare(header, request.column, request.vector_width);
    for (const std::string& name : header.names_in(source_.read.categorical)) declare(header, name, 0);
  } else if (saved == nullptr && source_.needs_labels) {
    refuse_further_columns(header, places);
  }
  return places;
}

}  // namespace lockstep

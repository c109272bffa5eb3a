#include "data/table/id_columns.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/error.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kFewestCountedRows = 10;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// A few rows may have been exported twice. Fractions are measurements, whatever their column is called.
bool nearly_all_cells_differ(const ParsedTable& table, std::size_t place) {
  std::vector<Cell> cells;
  for (RowId id = 0; id < table.survey().rows; ++id) {
    const Cell cell = table.row(id)[place];
    if (cell == kMissingCell) continue;
    const bool is_whole = holds_word(cell) || table.number(cell, place) == std::floor(table.number(cell, place));
    if (!is_whole && table.survey().columns[place].words.empty()) return false;
    cells.push_back(cell);
  }
  std::ranges::sort(cells);
  constexpr std::size_t kCellsForEachRepeat = 20;
  const auto repeats = static_cast<std::size_t>(cells.end() - std::unique(cells.begin(), cells.end()));
  return repeats <= cells.size() / kCellsForEachRepeat;
}

bool counts_the_rows(const ColumnSurvey& column, std::uint64_t rows) {
  return column.counter.is_unbroken && RowCounter::is_start(column.counter.first) && column.numbers == rows;
}

bool is_an_id(const DataSource& source, const ParsedTable& table, const TableSurvey& all, std::size_t index) {
  const ColumnSurvey& column = all.columns[index];
  const bool own_differ =
      table.survey().rows == 0 || nearly_all_cells_differ(table, place_of(column.name, table.survey(), index));
  const bool all_differ = std::ranges::count(source.group->across_shards(own_differ ? "yes" : "no"), "no") == 0;
  return column.is_unread_id || counts_the_rows(column, all.rows) || (all_differ && all.rows - column.missing > 1);
}

}  // namespace

bool is_named_like_an_id(const std::string& name) {
  const std::vector<std::string> words = words_in_name(name);
  if (words.empty()) return name == "#" || name == "\u2116";
  const std::string joined = fmt::to_string(fmt::join(words, ""));
  std::string_view before_id;
  for (const std::string_view ending : {"id", "no", "nr", "number"}) {
    if (joined.ends_with(ending)) before_id = std::string_view(joined).substr(0, joined.size() - ending.size());
  }
  return words.front() == "id" || is_among(words.back(), {"id", "uid", "uuid", "guid"}) ||
         is_among(before_id,
                  {"case", "client", "customer", "employee", "item", "movie", "order", "passenger", "patient",
                   "product", "record", "row", "sample", "student", "subject", "transaction", "user"}) ||
         is_among(joined, {"identifier", "idx",          "index",    "no",    "nr",     "obs",       "row",
                           "rowindex",   "rowname",      "rownames", "rowno", "rownum", "rownumber", "serial",
                           "serialno",   "serialnumber", "slno",     "sno",   "srno",   "unnamed"});
}

bool may_leave_out_as_id(const DataSource& source, const ChosenColumn& column) {
  const auto is_it = [&](const InputColumn& used) { return casefold(used.name) == casefold(column.name); };
  return source.is_for_training && source.read.columns.empty() && saved_columns(source) == nullptr &&
         !column.is_declared && is_named_like_an_id(column.name) &&
         (source.resumed == nullptr || std::ranges::none_of(source.resumed->columns, is_it));
}

std::vector<std::size_t> find_id_columns(const DataSource& source, const ParsedTable& table, const TableSurvey& all) {
  const bool is_new = source.is_for_training && earlier_encoding(source) == nullptr;
  std::vector<std::size_t> ids;
  for (std::size_t i = 0; i < all.features(); ++i) {
    const ColumnSurvey& column = all.columns[i];
    if (may_leave_out_as_id(source, column) && is_an_id(source, table, all, i)) {
      ids.push_back(i);
    } else if (is_new && source.read.columns.empty() && all.rows >= kFewestCountedRows &&
               counts_the_rows(column, all.rows)) {
      refuse(
          "{}: '{}' merely counts the rows, which in a sorted file gives the label away; leave it out with "
          "--ignore-columns, or keep it with --columns",
          source.data, column.name);
    }
  }
  if (ids.size() == all.features())
    refuse("{} has only ids to learn from, such as '{}'; name those to use in --columns", source.data,
           all.columns.front().name);
  if (is_new && all.labels == 1 && source.read.label_column.empty() && is_named_like_an_id(all.columns.back().name) &&
      all.rows >= kFewestCountedRows && is_an_id(source, table, all, all.features())) {
    refuse("{}: the last column, '{}', is an id, and no label; name the label with --label-column", source.data,
           all.columns.back().name);
  }
  return ids;
}

// A few whole numbers may well all differ, so that alone counts only among many.
bool looks_like_ids(const ParsedTable& table, std::size_t place) {
  constexpr std::uint64_t kRowsToLookAt = 2000;
  constexpr std::uint64_t kRowsThatDiffer = 50;
  const std::uint64_t rows = std::min(table.survey().rows, kRowsToLookAt);
  if (rows == 0) return false;
  const std::string& name = table.survey().columns[place].name;
  const bool is_named = is_among(lower_case(name), {"user", "item"}) || is_named_like_an_id(name);
  std::unordered_set<double> seen;
  for (RowId id = 0; id < rows; ++id) {
    const Cell cell = table.row(id)[place];
    if (cell == kMissingCell || holds_word(cell)) return false;
    const double number = table.number(cell, place);
    if (number != std::floor(number) || (!seen.insert(number).second && !is_named)) return false;
  }
  return is_named ? seen.size() > 2 : rows >= kRowsThatDiffer;
}

}  // namespace lockstep

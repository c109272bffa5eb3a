#include "data/table/csv/dialect.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"
#include "data/table/dates.hpp"
#include "data/table/table_options.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kSampleBytes = std::size_t{4} << 20;
constexpr std::size_t kSampleRows = 100;

struct Row {
  std::uint64_t line;
  std::vector<std::string> cells;
  bool starts_with_quote;
  std::size_t bare_cells;  ///< Neither empty nor in single quotes.
};

struct Sample {
  Syntax syntax;
  std::vector<Row> rows;
  std::size_t width = 0;  ///< The commonest.
  std::size_t votes = 0;  ///< Rows of that width, unless it is 1.
  std::uint64_t first_line = 1;

  template <class Test>
  bool has_cell(const Test& test) const {
    return std::ranges::any_of(rows, [&](const Row& row) { return std::ranges::any_of(row.cells, test); });
  }
};

bool is_word(std::string_view cell) { return !is_number(cell) && !is_missing(cell) && !is_none(cell); }

void refuse_binary(const std::string& name, std::string_view text) {
  if (text.starts_with("PK\x03\x04") || text.starts_with("\xd0\xcf\x11\xe0")) {
    refuse("{} is a workbook or a zip archive, not text; save it as CSV UTF-8", name);
  }
  if (text.find('\0') == text.npos) return;
  if (text.starts_with("PAR1")) refuse("{} is Parquet, not text; give --format parquet", name);
  refuse("{} has zero bytes, so it is binary or UTF-16; save it as CSV UTF-8, or give --encoding", name);
}

Sample sample_with(const std::string& text, const Syntax& syntax) {
  Sample sample{syntax};
  try {
    for (RecordReader reader("", text, syntax); sample.rows.size() < kSampleRows && reader.next();) {
      if (reader.is_empty()) continue;
      const std::vector<std::string_view>& cells = reader.cells();
      const std::size_t filled = cells.size() - std::ranges::count(cells, "");
      sample.rows.push_back({reader.line(),
                             {cells.begin(), cells.end()},
                             std::ranges::count(reader.double_quoted(), 0U) > 0,
                             filled - std::min(filled, reader.single_quoted().size())});
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if this is the separator, reading meets the fault again.
  }
  std::map<std::size_t, std::size_t> rows_by_width;
  for (const Row& row : sample.rows) ++rows_by_width[row.cells.size()];
  for (const auto& [width, rows] : rows_by_width) {
    if (width == 1 && 2 * rows <= sample.rows.size()) continue;
    if (rows >= sample.votes) std::tie(sample.width, sample.votes) = std::tie(width, rows);
  }
  if (sample.width == 1) sample.votes = 0;
  return sample;
}

// Columns are aligned with many spaces, or else two in a row have an empty cell between them.
Sample sample_separated_by(const std::string& text, char separator, const HeaderHints& hints) {
  Sample sample = sample_with(text, {separator, separator == ' ', !hints.keeps_single_quotes});
  if (separator != ' ' || sample.votes == sample.rows.size()) return sample;
  Sample with_gaps = sample_with(text, {separator, false, !hints.keeps_single_quotes});
  return with_gaps.votes > sample.votes ? with_gaps : sample;
}

// Text has spaces too. So they beat another separator only if that leaves numbers unparted, and is then in no word.
bool spaces_win(const Sample& spaces, const Sample& rival) {
  const auto is_several_numbers = [](const std::string& cell) {
    const std::vector<std::string_view> pieces = split(cell, ' ');
    return std::ranges::count_if(pieces, is_number) > 1 || (pieces.size() > 1 && is_number(pieces.front()));
  };
  const auto holds_rival = [&](const std::string& cell) {
    if (cell.ends_with(rival.syntax.separator)) return true;
    return is_word(cell) && cell.find(rival.syntax.separator) != cell.npos && cell.find(' ') == cell.npos;
  };
  if (spaces.votes == 0 || spaces.votes < rival.votes) return false;
  if (rival.votes == 0) return true;
  return (rival.syntax.separator == ',' || spaces.width > 2 * rival.width) && rival.has_cell(is_several_numbers) &&
         !spaces.has_cell(holds_rival);
}

Sample best_sample(const std::string& text, const std::string& wanted, const HeaderHints& hints) {
  if (wanted.size() > 1)
    return sample_with(text, {wanted.front(), false, !hints.keeps_single_quotes, 0, wanted.substr(1)});
  const std::string start = lower_case(text.substr(0, 7));
  if (const std::size_t at = start.find("sep="); at <= 1 && at + 4 < text.size()) {
    Sample sample = sample_separated_by(text, wanted.empty() ? text[at + 4] : wanted.front(), hints);
    if (!sample.rows.empty()) sample.rows.erase(sample.rows.begin());
    sample.first_line = 2;
    return sample;
  }
  Sample best = sample_separated_by(text, wanted.empty() ? ',' : wanted.front(), hints);
  if (!wanted.empty()) return best;
  // Commas lose a tie, since beside another separator they are decimal.
  for (const char separator : {'|', ';', '\t', ' '}) {
    if (text.find(separator) == text.npos || (separator == ' ' && hints.may_be_one_column)) continue;
    Sample sample = sample_separated_by(text, separator, hints);
    if (separator == ' ' ? spaces_win(sample, best) : sample.votes > 0 && sample.votes >= best.votes)
      best = std::move(sample);
  }
  return best;
}

// A few words at the start of a row. A data row that merely has gaps is followed by no header, which the caller checks.
bool may_be_title(const Row& row, std::size_t width) {
  if (width == 1 || !is_word(row.cells.front())) return false;
  const std::size_t filled = row.cells.size() - std::ranges::count(row.cells, "");
  return filled == 1 || row.cells.front().starts_with('#') ? filled < width : 2 * filled <= width;
}

// pandas names the columns of an array 0, 1, 2 and so on, perhaps with an index before them and a label after.
bool counts_from_zero(std::span<const std::string> cells) {
  if (cells.front().empty()) cells = cells.subspan(1);
  std::size_t count = 0;
  while (count < cells.size() && cells[count] == std::to_string(count)) ++count;
  return count >= 3 && (count == cells.size() || (count + 1 == cells.size() && is_word(cells.back())));
}

bool starts_with_header(std::span<const Row> rows, const HeaderHints& hints) {
  const std::vector<std::string>& first = rows.front().cells;
  if (!hints.is_unlikely && counts_from_zero(first)) return true;
  std::set<std::string> known;
  for (const std::string& name : hints.known_names) known.insert(casefold(name));
  bool word_above_numbers = false;
  bool word_recurs = false;
  for (std::size_t column = 0; column < first.size(); ++column) {
    if (const auto number = number_in(first[column]); number && *number != std::floor(*number)) return false;
    if (!is_word(first[column])) continue;
    if (known.contains(casefold(first[column]))) return true;
    if (date_in(first[column]) && column < rows.back().cells.size() && date_in(rows.back().cells[column])) return false;
    std::ptrdiff_t lead_of_numbers = 0;
    for (const Row& row : rows.subspan(1)) {
      if (column >= row.cells.size()) continue;
      lead_of_numbers += int{is_number(row.cells[column])} - int{is_word(row.cells[column])};
      word_recurs = word_recurs || row.cells[column] == first[column];
    }
    word_above_numbers = word_above_numbers || lead_of_numbers > 0;
  }
  return word_above_numbers || (!hints.is_unlikely && !word_recurs && std::ranges::none_of(first, is_number));
}

// R's header is one cell short, and its row names all differ. But a comma or a space that lacks its quotes, as in 1,5
// or New York, makes rows one cell longer too. So beside those separators the names must be quoted, or with spaces,
// count.
bool has_row_names(std::span<const Row> rows, char separator) {
  const std::vector<std::string>& header = rows.front().cells;
  const std::size_t first_number = rows.size() > 1 && rows[1].cells.front() == "0" ? 0 : 1;
  std::set<std::string_view> names;
  const auto is_named = [&](const Row& row) {
    const std::string& name = row.cells.front();
    const bool counts = name == std::to_string(first_number + names.size());
    return row.cells.size() == header.size() + 1 && names.insert(name).second &&
           (row.starts_with_quote || (separator != ',' && (counts || separator != ' ')));
  };
  rows = rows.subspan(1);
  return std::ranges::all_of(header, is_word) && std::ranges::all_of(rows, is_named) &&
         std::ranges::any_of(rows, [](const Row& row) { return !row.cells.back().empty(); });
}

TableHeader header_of(const std::string& file, std::span<const Row> rows, char separator, bool has_names) {
  TableHeader header{.names = rows.front().cells, .has_names = has_names};
  for (std::size_t column = 0; column < header.names.size(); ++column) {
    if (!has_names) header.names[column] = std::to_string(column + 1);
    if (!to_nfc(header.names[column]))
      refuse_other_encoding(fmt::format("{}, line {}, column {}", file, rows.front().line, column + 1));
  }
  std::size_t& filled = header.filled_columns = header.names.size();
  if (has_names && has_row_names(rows, separator)) {
    header.names.insert(header.names.begin(), "");
    ++filled;
    return header;
  }
  const auto last_is_empty = [&](const Row& row) { return row.cells.size() < filled || row.cells[filled - 1].empty(); };
  while (filled > 1 && std::ranges::all_of(rows, last_is_empty)) --filled;
  return header;
}

}  // namespace

Dialect find_dialect(InputFile& file, const ReadOptions& options, const HeaderHints& hints) {
  if (file.peek(2) == "\xff\xfe" || file.peek(2) == "\xfe\xff")
    refuse("{} is UTF-16; give --encoding utf-16, or save it as CSV UTF-8", file.name());
  file.begin_text();
  const std::string text = file.peek(kSampleBytes);
  refuse_binary(file.name(), text);
  const Sample sample = best_sample(text, parse_separator(options.separator), hints);
  Dialect dialect{sample.syntax};
  dialect.syntax.keeps_blanks = hints.keeps_blanks;
  std::span<const Row> rows = sample.rows;
  if (rows.empty()) return dialect;

  std::span<const Row> below = rows;
  while (below.size() > 1 && may_be_title(below.front(), sample.width)) below = below.subspan(1);
  const bool has_title =
      below.size() < rows.size() && (rows.front().cells.size() == 1 || starts_with_header(below, hints));
  if (has_title) rows = below;
  const bool is_found = options.header == HeaderRow::automatic;
  const bool has_names = is_found ? has_row_names(rows, sample.syntax.separator) || starts_with_header(rows, hints)
                                  : options.header == HeaderRow::yes;
  // Rows of gaps may come first.
  dialect.first_line = has_names ? rows.front().line + 1 : has_title ? rows.front().line : sample.first_line;
  dialect.quotes_mark_names = std::ranges::any_of(rows.subspan(has_names ? 1 : 0), &Row::bare_cells);

  TableHeader& header = dialect.header = header_of(file.name(), rows, sample.syntax.separator, has_names);
  header.commas_are_decimal = sample.syntax.separator == ';';
  dialect.syntax.width = header.filled_columns;
  if (is_found && has_names && std::ranges::any_of(header.names, is_number)) {
    header.notes.push_back(fmt::format("{}: line {} is taken for a header, though it holds numbers; see --header",
                                       file.name(), rows.front().line));
  }
  if (has_title)
    header.notes.push_back(
        fmt::format("{}: the data starts at line {}, below a title", file.name(), dialect.first_line));
  return dialect;
}

}  // namespace lockstep

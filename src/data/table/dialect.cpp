#include "data/table/dialect.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"
#include "data/table/records.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kSampleBytes = std::size_t{4} << 20;
constexpr std::size_t kSampleRows = 100;

struct Row {
  std::uint64_t line;
  std::vector<std::string> cells;
};

struct Sample {
  char separator = ',';
  std::vector<Row> rows;
  std::size_t width = 0;  ///< The commonest.
  std::size_t votes = 0;  ///< Rows of that width, unless it is 1.
  std::uint64_t first_line = 1;
};

bool is_number(const std::string& cell) { return number_in(cell).has_value(); }
bool is_word(const std::string& cell) { return !is_number(cell) && !is_missing(cell); }

void refuse_binary(const std::string& name, std::string_view text) {
  if (text.starts_with("PK\x03\x04") || text.starts_with("\xd0\xcf\x11\xe0")) {
    refuse("{} is a workbook or a zip archive, not text; save it as CSV UTF-8", name);
  }
  if (text.find('\0') != text.npos) refuse("{} has zero bytes, so it is binary or UTF-16; save it as CSV UTF-8", name);
}

Sample sample_with(const std::string& text, char separator) {
  Sample sample{separator};
  try {
    for (RecordReader reader("", text, separator); sample.rows.size() < kSampleRows && reader.next();) {
      if (!reader.is_empty()) sample.rows.push_back({reader.line(), {reader.cells().begin(), reader.cells().end()}});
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

Sample best_sample(const std::string& text) {
  const std::string start = lower_case(text.substr(0, 7));
  if (const std::size_t at = start.find("sep="); at <= 1 && at + 4 < text.size()) {
    Sample sample = sample_with(text, text[at + 4]);
    if (!sample.rows.empty()) sample.rows.erase(sample.rows.begin());
    sample.first_line = 2;
    return sample;
  }
  // Commas lose a tie, since beside another separator they are decimal.
  Sample best = sample_with(text, ',');
  for (const char separator : {'|', ';', '\t'}) {
    Sample sample = sample_with(text, separator);
    if (sample.votes > 0 && sample.votes >= best.votes) best = std::move(sample);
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
  for (const std::string& name : hints.known_names) known.insert(caseless(name));
  bool word_above_numbers = false;
  bool word_recurs = false;
  for (std::size_t column = 0; column < first.size(); ++column) {
    if (const auto number = number_in(first[column]); number && *number != std::floor(*number)) return false;
    if (!is_word(first[column])) continue;
    if (known.contains(caseless(first[column]))) return true;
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

}  // namespace

Dialect find_dialect(InputFile& file, const HeaderHints& hints) {
  file.begin_text();
  const std::string text = file.peek(kSampleBytes);
  refuse_binary(file.name(), text);
  const Sample sample = best_sample(text);
  Dialect dialect{sample.separator};
  std::span<const Row> rows = sample.rows;
  if (rows.empty()) return dialect;

  std::span<const Row> below = rows;
  while (below.size() > 1 && may_be_title(below.front(), sample.width)) below = below.subspan(1);
  if (below.size() < rows.size() && (rows.front().cells.size() == 1 || starts_with_header(below, hints))) {
    dialect.has_title = true;
    rows = below;
  }
  dialect.has_header = starts_with_header(rows, hints);
  dialect.first_line = rows.front().line + (dialect.has_header ? 1 : 0);
  if (!dialect.has_header && !dialect.has_title)
    dialect.first_line = sample.first_line;  // Rows of gaps may come first.
  dialect.names = rows.front().cells;
  for (std::size_t column = 0; column < dialect.names.size(); ++column) {
    if (!dialect.has_header) dialect.names[column] = std::to_string(column + 1);
    if (composed(dialect.names[column])) continue;
    refuse("{}, line {}, column {}: the text is not UTF-8, and may be Windows-1252; save it as CSV UTF-8", file.name(),
           rows.front().line, column + 1);
  }
  std::size_t& filled = dialect.filled_columns = dialect.names.size();
  const auto last_is_empty = [&](const Row& row) { return row.cells.size() < filled || row.cells[filled - 1].empty(); };
  while (filled > 1 && std::ranges::all_of(rows, last_is_empty)) --filled;
  return dialect;
}

}  // namespace lockstep

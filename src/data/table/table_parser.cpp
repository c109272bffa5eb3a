// Turns the text of CSV files into the bytes that a ParsedTable views.

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/growing_bytes.hpp"
#include "data/read_progress.hpp"
#include "data/table/cells.hpp"
#include "data/table/column_choice.hpp"
#include "data/table/parsed_table.hpp"
#include "data/table/records.hpp"

namespace lockstep {

namespace {

constexpr std::size_t kMostWordBytes = 4096;

/// Makes sure that a file's commas and points can be read in one way only.
class DecimalMarks {
 public:
  void observe(const RecordReader& reader, std::size_t index) {
    const std::string_view number = reader.cells()[index];
    const auto mark = std::ranges::find_if(number, [](char c) { return c == '.' || c == ','; });
    if (mark == number.end()) return;
    std::string& first = *mark == ',' ? first_comma_ : first_point_;
    if (first.empty()) first = fmt::format("{} has {}", reader.place(index), quoted_cell(number));
    if (*mark == ',' && !comma_is_decimal_) comma_is_decimal_ = !may_group_thousands(number);
  }

  void check(char separator) const {
    if (first_comma_.empty()) return;
    if (!first_point_.empty()) {
      refuse("{}, but {}; save the numbers with one decimal mark, and no separator of thousands", first_comma_,
             first_point_);
    }
    if (comma_is_decimal_ || separator == ';') return;
    refuse("{}, whose comma may mark decimals or thousands; save the numbers without it", first_comma_);
  }

 private:
  std::string first_comma_;
  std::string first_point_;
  bool comma_is_decimal_ = false;
};

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;  // So that a lookup needs no copy of the text.
};

class TableWriter {
 public:
  TableWriter(const DataSource& source, MemoryBudget& memory)
      : source_(source),
        choice_(source),
        rows_(memory, "the rows of " + source.data),
        kept_(memory, "the kept columns of " + source.data),
        memory_(memory),
        exact_cells_(reads_exact_cells(source)) {}

  void add_file(InputFile& file) {
    const Dialect dialect = find_dialect(file, choice_.header_hints());
    RecordReader reader(file.name(), "", dialect.separator, &file);
    if (dialect.names.empty()) {
      while (reader.next()) {
        if (!reader.is_empty()) refuse("{}: no header or whole row is in the file's first 4 MiB", reader.place(0));
      }
      return;
    }
    const ColumnPlaces places = choice_.place_in(file.name(), dialect, survey_.notes);
    if (survey_.columns.empty()) {
      for (const std::string& name : choice_.names()) survey_.columns.push_back({name});
      words_.resize(survey_.columns.size());
      if (!dialect.has_header) survey_.unnamed_columns = places.width;
    }
    marks_ = {};
    while (reader.next()) {
      // A row without a label teaches nothing, but each row is owed its prediction.
      if (reader.line() < dialect.first_line || (reader.is_empty() && source_.needs_labels)) continue;
      if (!reader.is_empty()) check_width(reader, places.width);
      add_row(reader, places);
      progress_.add_row(file.name());
    }
    marks_.check(dialect.separator);
  }

  Buffer finish() && {
    rows_.append(kept_.view());
    return std::move(rows_).finish(to_bytes(survey_));
  }

 private:
  static void check_width(const RecordReader& reader, std::size_t width) {
    const std::span<const std::string_view> cells = reader.cells();
    if (cells.size() >= width && std::ranges::all_of(cells.subspan(width), &std::string_view::empty)) return;
    refuse("{}: the row has {}, and the table has {}; put quotes round a cell that holds the separator",
           reader.place(std::min(width, cells.size())), format_count(cells.size(), "cell"),
           format_count(width, "column"));
  }

  // An empty row may be short.
  static std::string_view cell_of(const RecordReader& reader, std::size_t index) {
    return index < reader.cells().size() ? reader.cells()[index] : "";
  }

  void add_row(const RecordReader& reader, const ColumnPlaces& places) {
    for (std::size_t column = 0; column < places.used.size(); ++column) {
      const std::size_t index = places.used[column];
      const std::optional<double> number = number_in(cell_of(reader, index));
      const Cell cell = number ? add_number(reader, index, column, *number) : add_other(reader, index, column);
      if (cell == kMissingCell && is_label(column)) {
        refuse("{}: the label '{}' is missing; fill in or drop that row, or name another --label-column",
               reader.place(index), survey_.columns.back().name);
      }
      rows_.append_value(cell);
    }
    for (const std::size_t index : places.kept) {
      kept_.append_value(static_cast<std::uint32_t>(cell_of(reader, index).size()));
      kept_.append(cell_of(reader, index));
    }
    ++survey_.rows;
  }

  Cell add_number(const RecordReader& reader, std::size_t index, std::size_t column, double number) {
    if (std::abs(number) > std::numeric_limits<float>::max()) {
      refuse("{}: {} is not a finite float32; correct it, or leave the cell empty", reader.place(index),
             quoted_cell(reader.cells()[index]));
    }
    marks_.observe(reader, index);
    ColumnSurvey& survey = survey_.columns[column];
    ++survey.numbers;
    const std::string_view text = reader.cells()[index];
    const bool keeps_spelling = exact_cells_ && survey.has_all_spellings && !is_plainly_spelt(text);
    return (keeps_spelling ? add_spelling(column, text) : std::nullopt).value_or(std::bit_cast<Cell>(number));
  }

  Cell add_other(const RecordReader& reader, std::size_t index, std::size_t column) {
    const std::string_view text = cell_of(reader, index);
    if (const auto found = words_[column].find(text); found != words_[column].end()) return found->second;
    if (is_missing(text)) {
      ++survey_.columns[column].missing;
      return kMissingCell;
    }
    const std::optional<std::string> word = composed(text);
    if (!word) refuse("{}: the text is not UTF-8, and may be Windows-1252; save it as CSV UTF-8", reader.place(index));
    const auto found = words_[column].find(*word);
    return found != words_[column].end() ? found->second : add_word(reader, index, column, *word);
  }

  Cell add_word(const RecordReader& reader, std::size_t index, std::size_t column, std::string_view text) {
    ColumnSurvey& survey = survey_.columns[column];
    if (survey.words.size() == kMostCategories || text.size() > kMostWordBytes) {
      refuse("{}: '{}' is past the limit of {} different texts of up to {} bytes; leave it out with --ignore-columns",
             reader.place(index), survey.name, format_count(kMostCategories), format_count(kMostWordBytes));
    }
    if (is_label(column) && !source_.has_new_labels) check_class(text, reader.place(index));
    if (survey.words.empty()) survey.first_word_place = reader.place(index);
    survey.words.emplace_back(text);
    return remember(column, text, kFirstWord + survey.words.size() - 1);
  }

  // Most columns are of numbers, and may have millions of spellings, so those without a word share an allowance.
  std::optional<Cell> add_spelling(std::size_t column, std::string_view text) {
    constexpr std::size_t kSharedSpellings = 200'000;
    constexpr std::size_t kLeastSpellings = 8;
    if (const auto found = words_[column].find(text); found != words_[column].end()) return found->second;
    ColumnSurvey& survey = survey_.columns[column];
    const std::size_t share = std::clamp(kSharedSpellings / survey_.columns.size(), kLeastSpellings, kMostCategories);
    const bool is_likely_text = !survey.words.empty() || is_label(column);
    survey.has_all_spellings =
        survey.spellings.size() < (is_likely_text ? kMostCategories : share) && text.size() <= kMostWordBytes;
    if (!survey.has_all_spellings) return {};
    survey.spellings.emplace_back(text);
    return remember(column, text, kFirstSpelling + survey.spellings.size() - 1);
  }

  Cell remember(std::size_t column, std::string_view text, Cell cell) {
    constexpr std::size_t kCopies = 6;  // In maps, surveys and the encoding.
    memory_.reserve(static_cast<double>(kCopies * (sizeof(std::string) + text.size())), "the text of " + source_.data);
    return words_[column].emplace(text, cell).first->second;
  }

  bool is_label(std::size_t column) const { return source_.needs_labels && column + 1 == survey_.columns.size(); }

  void check_class(std::string_view name, const std::string& place) const {
    const Encoding* const saved = saved_columns(source_);
    if (saved == nullptr || saved->class_names.empty() || std::ranges::binary_search(saved->class_names, name)) return;
    refuse("{}: the label {} is none of the model's classes, {}", place, quoted_cell(name),
           format_list(saved->class_names, 20));
  }

  const DataSource& source_;
  ColumnChoice choice_;
  GrowingBytes rows_;
  GrowingBytes kept_;  ///< Each cell's size, then its text.
  MemoryBudget& memory_;
  bool exact_cells_;
  TableSurvey survey_;
  std::vector<std::unordered_map<std::string, Cell, TextHash, std::equal_to<>>> words_;  ///< And spellings.
  DecimalMarks marks_;
  ReadProgress progress_;
};

}  // namespace

Buffer parse_tables(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                    Monitor& monitor) {
  TableWriter writer(source, memory);
  for (const std::string& path : files) {
    InputFile file(path, monitor);
    writer.add_file(file);
  }
  return std::move(writer).finish();
}

}  // namespace lockstep

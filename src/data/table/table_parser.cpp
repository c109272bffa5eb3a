// Turns the rows of any format into the bytes that a ParsedTable views.

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "data/growing_bytes.hpp"
#include "data/read_progress.hpp"
#include "data/table/cells.hpp"
#include "data/table/column_kinds.hpp"
#include "data/table/column_reader.hpp"
#include "data/table/dates.hpp"
#include "data/table/id_columns.hpp"
#include "data/table/parsed_table.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxWordBytes = 4096;
constexpr std::size_t kMaxDates = 1'000'000'000;

/// A cell as its file has it.
struct FileCell {
  std::string_view text;
  const TableFile& file;
  std::size_t index;

  std::string place() const { return file.place(index); }
};

/// Makes sure that a file's commas and points can be read in one way only.
class DecimalMarks {
 public:
  void observe(const FileCell& number) {
    const auto mark = std::ranges::find_if(number.text, [](char c) { return c == '.' || c == ','; });
    if (mark == number.text.end()) return;
    std::string& first = *mark == ',' ? first_comma_ : first_point_;
    if (first.empty()) first = fmt::format("{} has {}", number.place(), quoted_cell(number.text));
    if (*mark == ',' && !comma_is_decimal_) comma_is_decimal_ = !may_group_thousands(number.text);
  }

  void check(const TableHeader& header) const {
    if (first_comma_.empty()) return;
    if (!first_point_.empty()) {
      refuse("{}, but {}; save the numbers with one decimal mark and no separator of thousands, or see --categorical",
             first_comma_, first_point_);
    }
    if (comma_is_decimal_ || header.commas_are_decimal) return;
    refuse("{}, whose comma may mark decimals or thousands; save the numbers without it, or see --categorical",
           first_comma_);
  }

 private:
  std::string first_comma_;
  std::string first_point_;
  bool comma_is_decimal_ = false;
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

  void add_file(const std::string& path, DataFormat format, Monitor& monitor) {
    const std::unique_ptr<TableFile> file = format == DataFormat::parquet
                                                ? open_parquet(path, source_, monitor)
                                                : open_csv(path, source_, choice_.header_hints(), monitor);
    if (file->header().names.empty()) return;
    const ColumnPlaces places = choice_.place_in(path, file->header(), survey_.notes);
    if (survey_.columns.empty()) {
      for (const ChosenColumn& column : choice_.columns()) survey_.columns.push_back({column});
      indices_.resize(survey_.columns.size());
      survey_.labels = choice_.labels();
      for (std::size_t i = 0; i < survey_.features(); ++i)
        indices_[i].may_be_id = may_leave_out_as_id(source_, survey_.columns[i]);
      survey_.kept_names = choice_.kept_names();
      if (!file->header().has_names) survey_.unnamed_columns = places.width;
    }
    marks_ = {};
    first_row_of_file_ = survey_.rows;
    file->select(places);
    for (TableRow row; file->read(row); progress_.add_row(path)) add_row(*file, row, places);
    marks_.check(file->header());
  }

  Buffer finish() && {
    indices_.clear();
    rows_.append(kept_.view());
    return std::move(rows_).finish(to_bytes(survey_));
  }

 private:
  struct Indices {
    WordIndex words;
    WordIndex spellings;
    bool may_be_id = false;
  };

  void add_row(const TableFile& file, const TableRow& row, const ColumnPlaces& places) {
    for (std::size_t column = 0; column < places.used.size(); ++column) {
      const std::size_t index = places.used[column];
      const FileCell cell{row.cells[index], file, index};
      ColumnSurvey& survey = survey_.columns[column];
      if (survey.is_unread_id) {
        rows_.append_value(kMissingCell);
        continue;
      }
      std::optional<double> number = survey.is_declared ? std::nullopt : number_in(cell.text);
      // A hexadecimal id may look like 12e4567.
      if (indices_[column].may_be_id && number && std::abs(*number) > std::numeric_limits<float>::max()) number.reset();
      if (number && !row.nominal.empty() && std::ranges::binary_search(row.nominal, index)) ++survey.nominal_numbers;
      rows_.append_value(number ? add_number(cell, column, *number) : add_other(cell, column));
    }
    for (const std::size_t index : places.kept) {
      kept_.append_value(static_cast<std::uint32_t>(row.cells[index].size()));
      kept_.append(row.cells[index]);
    }
    ++survey_.rows;
  }

  Cell add_number(const FileCell& cell, std::size_t column, double number) {
    if (std::abs(number) > std::numeric_limits<float>::max()) {
      refuse("{}: {} is not a finite float32; correct it, leave the cell empty, or see --categorical", cell.place(),
             quoted_cell(cell.text));
    }
    marks_.observe(cell);
    ColumnSurvey& survey = survey_.columns[column];
    if (survey.numbers++ == 0) survey.counter = {true, number, number - 1};
    survey.counter.add(number, survey_.rows == first_row_of_file_);
    const bool keeps_spelling = exact_cells_ && survey.has_all_spellings && !is_plainly_spelt(cell.text);
    return (keeps_spelling ? add_spelling(cell.text, column) : std::nullopt).value_or(std::bit_cast<Cell>(number));
  }

  Cell add_other(const FileCell& cell, std::size_t column) {
    const ColumnSurvey& survey = survey_.columns[column];
    WordIndex& index = indices_[column].words;
    if (const std::optional<std::size_t> found = index.find(survey.words, cell.text)) return kFirstWord + *found;
    if (survey.is_declared ? cell.text.empty() : is_missing(cell.text)) return add_gap(cell, column);
    const std::optional<std::string> word = to_nfc(cell.text);
    if (!word) refuse_other_encoding(cell.place());
    const std::optional<std::size_t> found = *word == cell.text ? std::nullopt : index.find(survey.words, *word);
    return found ? kFirstWord + *found : add_word({*word, cell.file, cell.index}, column);
  }

  Cell add_gap(const FileCell& cell, std::size_t column) {
    ColumnSurvey& survey = survey_.columns[column];
    ++survey.missing;
    if (!is_label(column) || source_.read.skip_unlabelled) return kMissingCell;
    refuse("{}: the label '{}' is missing; give --skip-unlabelled to leave such rows out, or {}", cell.place(),
           survey.name,
           cell.text.empty() ? "another --label-column"
                             : fmt::format("name it in --categorical if {} is a class", quoted_cell(cell.text)));
  }

  Cell add_word(const FileCell& cell, std::size_t column) {
    ColumnSurvey& survey = survey_.columns[column];
    const bool is_undated = survey.is_declared || (!date_in(cell.text) && !is_none(cell.text));
    const std::size_t maximum = survey.vector_width > 0 ? kMaxEmbeddedValues : is_undated ? kMaxCategories : kMaxDates;
    if (survey.first_word.place.empty() && !is_none(cell.text))
      survey.first_word = {cell.place(), std::string(cell.text)};
    if (is_undated && survey.first_undated_word.place.empty()) {
      survey.first_undated_word = {cell.place(), std::string(cell.text)};
    } else if (survey.words.size() >= maximum) {
      survey.is_unread_id =
          indices_[column].may_be_id && survey.words.size() + survey.numbers + survey.missing == survey_.rows;
      if (survey.is_unread_id) return kMissingCell;
      refuse_many_texts(cell.place(), survey, maximum);
    }
    if (cell.text.size() > kMaxWordBytes) {
      refuse("{}: '{}' is past the limit of {} bytes in a text; leave it out with --ignore-columns", cell.place(),
             survey.name, format_count(kMaxWordBytes));
    }
    if (is_label(column) && !source_.has_new_labels) check_class(cell);
    return kFirstWord + remember(cell.text, survey.words);
  }

  // Most columns are of numbers, and may have millions of spellings, so those without a word share an allowance.
  std::optional<Cell> add_spelling(std::string_view text, std::size_t column) {
    constexpr std::size_t kSharedSpellings = 200'000;
    constexpr std::size_t kMinSpellings = 8;
    ColumnSurvey& survey = survey_.columns[column];
    if (const auto found = indices_[column].spellings.find(survey.spellings, text)) return kFirstSpelling + *found;
    const std::size_t share = std::clamp(kSharedSpellings / survey_.columns.size(), kMinSpellings, kMaxCategories);
    const bool is_likely_text = !survey.words.empty() || is_label(column);
    survey.has_all_spellings =
        survey.spellings.size() < (is_likely_text ? kMaxCategories : share) && text.size() <= kMaxWordBytes;
    return survey.has_all_spellings ? std::optional(kFirstSpelling + remember(text, survey.spellings)) : std::nullopt;
  }

  std::size_t remember(std::string_view text, Words& words) {
    constexpr std::size_t kCopies = 6;  // In indices, surveys and the encoding.
    memory_.reserve(static_cast<double>(kCopies * (sizeof(std::uint64_t) + text.size())), "the table's texts");
    words.push_back(text);
    return words.size() - 1;
  }

  bool is_label(std::size_t column) const { return column >= survey_.features(); }

  void check_class(const FileCell& cell) {
    const Encoding* const saved = saved_columns(source_);
    if (saved == nullptr || saved->class_names.empty()) return;
    if (!classes_) classes_.emplace(*saved);
    if (classes_->find(cell.text)) return;
    refuse("{}: the label {} is none of the model's classes, {}", cell.place(), quoted_cell(cell.text),
           format_list(saved->class_names, 20));
  }

  const DataSource& source_;
  ColumnChoice choice_;
  GrowingBytes rows_;
  GrowingBytes kept_;  ///< Each cell's size, then its text.
  MemoryBudget& memory_;
  bool exact_cells_;
  TableSurvey survey_;
  std::vector<Indices> indices_;
  std::optional<CategoryFinder> classes_;
  std::uint64_t first_row_of_file_ = 0;
  DecimalMarks marks_;
  ReadProgress progress_;
};

}  // namespace

Buffer parse_tables(const DataSource& source, DataFormat format, std::span<const std::string> files,
                    MemoryBudget& memory, Monitor& monitor) {
  TableWriter writer(source, memory);
  for (const std::string& path : files) writer.add_file(path, format, monitor);
  return std::move(writer).finish();
}

}  // namespace lockstep

#include "data/table/table_dataset.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <unordered_map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"
#include "data/table/column_choice.hpp"
#include "data/table/parsed_table.hpp"
#include "data/table/table_notes.hpp"

namespace lockstep {
namespace {

std::vector<std::string> sorted_set(const std::vector<std::string>& texts) {
  const std::set<std::string> distinct(texts.begin(), texts.end());
  return {distinct.begin(), distinct.end()};
}

// Categories and fill values would have to come from these very rows, and each row's features would depend on the rest.
void refuse_what_needs_fitting(const DataSource& source, const ColumnSurvey& column) {
  if (!column.words.empty()) {
    refuse(
        "{}: {} is text, and the weights do not say how '{}' was encoded; give the numbers that the model was trained "
        "on",
        column.first_word_place, quoted_cell(column.words.front()), column.name);
  }
  if (column.missing == 0) return;
  refuse("{}: '{}' lacks {}, and the weights do not say what to put there; fill in what training did", source.data,
         column.name, format_count(column.missing, "cell"));
}

class TableDataset final : public Dataset {
 public:
  TableDataset(const DataSource& source, Buffer parsed, Monitor& monitor)
      : source_{.data = source.data, .group = source.group, .needs_labels = source.needs_labels},
        bytes_(std::move(parsed)),
        table_(bytes_.view(), reads_exact_cells(source)),
        kept_columns_(source.kept_columns.size()) {
    const TableSurvey all = merge_shards(source, table_.survey());
    schema_ = {.name = source.data,
               .labels_name = source.data,
               .storage = "table",
               .label_columns = source.needs_labels ? 1U : 0U,
               .holds_doubles = reads_exact_cells(source),
               .is_table = true,
               .notes = all.notes,
               .group = source.group};
    find_types(source, all);
    std::vector<RowId> ids(rows());
    std::iota(ids.begin(), ids.end(), 0);
    const TableSurvey values = survey_values(ids, monitor);
    if (const Encoding* const saved = saved_columns(source)) {
      apply_saved(*saved, values);
      if (source.has_new_labels) schema_.encoding.class_names = values.columns.back().words;
      if (source.has_new_labels) schema_.encoding.padded_labels.clear();
    } else {
      fit_new(source, all, values);
    }
    if (source.needs_labels) schema_.encoding.label_column = all.columns.back().name;
    if (source.needs_labels && !readings_.back().is_text) keep_padded_labels(all.columns.back());
    assign_codes(monitor);
    if (source.needs_labels) refuse_unknown_labels();
    note_encoding(schema_.encoding, all, source.needs_labels, schema_.notes);
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return table_.survey().rows; }

  void gather(std::span<const RowId> ids, std::span<float> features) const override { encode(ids, features.data()); }
  void gather_doubles(std::span<const RowId> ids, std::span<double> features) const override {
    encode(ids, features.data());
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    if (schema_.label_columns == 0) return;
    const Reading& label = readings_.back();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Cell cell = table_.row(ids[i])[label.place];
      labels[i] = label.is_text ? static_cast<double>(label.codes.at(cell).value()) : table_.number(cell, label.place);
    }
  }

  std::string kept_text(RowId id, std::size_t column) const override {
    return std::string(table_.kept_cells()[id * kept_columns_ + column]);
  }

  std::vector<std::string> fit_encoding(std::span<const RowId> ids, Monitor& monitor) override {
    const TableSurvey values = survey_values(ids, monitor);
    std::vector<std::string> notes;
    for (std::size_t i = 0; i < schema_.encoding.columns.size(); ++i) {
      InputColumn& column = schema_.encoding.columns[i];
      const InputColumn of_all_rows = column;
      column = fit_column(of_all_rows.name, values.columns[i]);
      // Without a category it would pass for a column of numbers.
      if (readings_[i].is_text && column.categories.empty()) column.categories = {""};
      note_unseen(column, of_all_rows.categories, "in held-out rows alone", notes);
    }
    assign_codes(monitor);
    return notes;
  }

  void adopt_encoding(const Encoding& encoding, Monitor& monitor) override {
    const auto is_alike = [](const InputColumn& one, const InputColumn& other) {
      return one.categories.empty() == other.categories.empty();
    };
    if (!std::ranges::equal(encoding.columns, schema_.encoding.columns, is_alike))
      refuse("the checkpoint's columns are not those of {}", schema_.name);
    schema_.encoding = encoding;
    assign_codes(monitor);
  }

  std::uint64_t content_hash(Monitor& monitor) const override { return table_.content_hash(is_text_at_, monitor); }

 private:
  /// How one column is read. They are in the order of the first shard: the features, and then the label.
  struct Reading {
    std::size_t place = 0;  ///< In this rank's rows.
    bool is_text = false;
    std::unordered_map<Cell, std::optional<std::size_t>> codes;  ///< Of its cells, among the categories or classes.
  };

  bool is_label(std::size_t column) const { return column + schema_.label_columns == readings_.size(); }

  template <class Value>
  void encode(std::span<const RowId> ids, Value* value) const {
    for (const RowId id : ids) {
      const Reading* reading = readings_.data();
      for (const InputColumn& column : schema_.encoding.columns) {
        const Cell cell = table_.row(id)[reading->place];
        if (reading->is_text) {
          std::fill_n(value, column.width, Value{0});
          if (const std::optional<std::size_t> code = reading->codes.at(cell)) value[*code] = 1;
        } else {
          *value = static_cast<Value>(cell == kMissingCell ? column.fill : table_.number(cell, reading->place));
        }
        value += column.width;
        ++reading;
      }
    }
  }

  void find_types(const DataSource& source, const TableSurvey& all) {
    const Encoding* const saved = saved_columns(source);
    readings_.resize(all.columns.size());
    is_text_at_.resize(table_.survey().columns.size());
    for (std::size_t i = 0; i < all.columns.size(); ++i) {
      const ColumnSurvey& column = all.columns[i];
      std::optional<bool> was_text;
      if (saved != nullptr && !(is_label(i) && source.has_new_labels))
        was_text = !(is_label(i) ? saved->class_names : saved->columns[i].categories).empty();
      if (saved == nullptr && !source.is_for_training && !is_label(i)) refuse_what_needs_fitting(source, column);
      readings_[i].is_text = holds_text(column, all.rows, was_text);
      if (readings_[i].is_text && !column.has_all_spellings) {
        refuse(
            "{}: '{}' is a column of text, with too many different numbers in it; leave it out with --ignore-columns",
            schema_.name, column.name);
      }
      if (rows() == 0) continue;
      readings_[i].place = place_of(column.name, table_.survey(), i);
      is_text_at_[readings_[i].place] = readings_[i].is_text;
    }
  }

  /// What the rows `ids` of all shards hold, with each column's texts in order.
  TableSurvey survey_values(std::span<const RowId> ids, Monitor& monitor) const {
    TableSurvey own = table_.survey_of(ids, is_text_at_, monitor);
    std::vector<ColumnSurvey> in_order;
    for (std::size_t i = 0; own.rows > 0 && i < readings_.size(); ++i)
      in_order.push_back(std::move(own.columns[readings_[i].place]));
    own.columns = std::move(in_order);
    TableSurvey values = merge_shards(source_, own);
    for (ColumnSurvey& column : values.columns) {
      column.words = sorted_set(column.words);
      if (column.words.size() <= kMostCategories) continue;
      refuse("{}: '{}' is past the limit of {} different texts; leave it out with --ignore-columns", schema_.name,
             column.name, format_count(kMostCategories));
    }
    return values;
  }

  static InputColumn fit_column(const std::string& name, const ColumnSurvey& values) {
    return {.name = name,
            .width = std::max<std::size_t>(values.words.size(), 1),
            .categories = values.words,
            .fill = values.numbers == 0 ? 0 : values.sum / static_cast<double>(values.numbers)};
  }

  void fit_new(const DataSource& source, const TableSurvey& all, const TableSurvey& values) {
    Encoding& encoding = schema_.encoding;
    encoding.exact_cells = reads_exact_cells(source);
    encoding.unnamed_columns = encoding.exact_cells ? all.unnamed_columns : 0;
    std::vector<std::string> ids;
    for (std::size_t i = 0; i < all.columns.size(); ++i) {
      if (is_label(i)) {
        encoding.class_names = values.columns[i].words;
        continue;
      }
      encoding.columns.push_back(fit_column(all.columns[i].name, values.columns[i]));
      if (!source.is_for_training || !source.read.columns.empty()) continue;
      refuse_if_id(all.columns[i], values.columns[i].words.size(), all.rows);
      if (!readings_[i].is_text && rows() > 0 && looks_like_ids(table_, readings_[i].place))
        ids.push_back('\'' + all.columns[i].name + '\'');
    }
    if (ids.empty()) return;
    schema_.notes.push_back(fmt::format(
        "warning: {} {} like a row number or an id, and would be learnt from as a quantity; see --ignore-columns",
        format_list(ids), ids.size() == 1 ? "looks" : "each look"));
  }

  void apply_saved(const Encoding& saved, const TableSurvey& values) {
    schema_.encoding = saved;
    for (std::size_t i = 0; i < saved.columns.size(); ++i)
      note_unseen(saved.columns[i], values.columns[i].words, "that the model never saw", schema_.notes);
  }

  void keep_padded_labels(const ColumnSurvey& label) {
    std::vector<std::string>& padded = schema_.encoding.padded_labels;
    if (!padded.empty() || !label.has_all_spellings) return;
    std::ranges::copy_if(sorted_set(label.spellings), std::back_inserter(padded), is_zero_padded);
    if (padded.size() > kMostCategories) padded.clear();
  }

  /// Brings the readings and the count of features in line with the encoding.
  void assign_codes(Monitor& monitor) {
    const Encoding& encoding = schema_.encoding;
    schema_.features = 0;
    for (const InputColumn& column : encoding.columns) schema_.features += column.width;
    std::vector<std::size_t> text_columns;
    for (std::size_t i = 0; i < readings_.size(); ++i) {
      readings_[i].codes = {{kMissingCell, std::nullopt}};
      if (readings_[i].is_text) text_columns.push_back(i);
    }
    for (RowId id = 0; id < rows(); ++id) {
      for (const std::size_t i : text_columns) {
        const Cell cell = table_.row(id)[readings_[i].place];
        const auto [code, is_new] = readings_[i].codes.try_emplace(cell);
        if (!is_new) continue;
        code->second = find_category(is_label(i) ? encoding.class_names : encoding.columns[i].categories,
                                     table_.text(cell, readings_[i].place));
      }
      if (id % 4096 == 0) monitor.progress();
    }
  }

  void refuse_unknown_labels() const {
    const Reading& label = readings_.back();
    for (RowId id = 0; label.is_text && id < rows(); ++id) {
      const Cell cell = table_.row(id)[label.place];
      if (label.codes.at(cell)) continue;
      refuse("{}, data row {}, column '{}': the label {} is none of the model's classes, {}", schema_.name, id + 1,
             schema_.encoding.label_column, quoted_cell(table_.text(cell, label.place)),
             format_list(schema_.encoding.class_names, 20));
    }
  }

  DataSource source_;  ///< As much of it as merging the shards needs.
  StoredBytes bytes_;
  ParsedTable table_;
  std::size_t kept_columns_;
  Schema schema_;
  std::vector<Reading> readings_;
  std::vector<bool> is_text_at_;  ///< By place.
};

}  // namespace

std::unique_ptr<Dataset> open_tables(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                                     Monitor& monitor) {
  return std::make_unique<TableDataset>(
      source, source.group->parse_once([&] { return parse_tables(source, files, memory, monitor); }), monitor);
}

}  // namespace lockstep

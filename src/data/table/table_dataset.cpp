#include "data/table/table_dataset.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/input_file.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"
#include "data/table/column_reader.hpp"
#include "data/table/id_columns.hpp"
#include "data/table/spellings.hpp"
#include "data/table/table_notes.hpp"

namespace lockstep {
namespace {

// `value` is a `ColumnReader`'s.
template <class Feature>
void write_features(const InputColumn& column, double value, Feature* features) {
  const bool is_gap = std::isnan(value);
  if (!column.categories.empty()) {
    std::fill_n(features, column.width, Feature{0});
    if (!is_gap) features[static_cast<std::size_t>(value)] = 1;
    return;
  }
  *features++ = static_cast<Feature>(is_gap ? column.fill : value);
  if (!column.dates) return;
  for (const double period : column.dates->period_days) {
    const double angle = 2 * std::numbers::pi * std::fmod(value, period) / period;
    *features++ = is_gap ? 0 : static_cast<Feature>(std::sin(angle));
    *features++ = is_gap ? 0 : static_cast<Feature>(std::cos(angle));
  }
}

class TableDataset final : public Dataset {
 public:
  TableDataset(const DataSource& source, Buffer parsed, Monitor& monitor)
      : bytes_(std::move(parsed)), table_(bytes_.view(), reads_exact_cells(source)) {
    TableSurvey all = merge_shards(*source.group, table_.survey());
    if (all.rows == 0) source.refuse_empty("rows");
    schema_ = {.name = source.data,
               .labels_name = source.data,
               .storage = "table",
               .label_columns = all.labels,
               .holds_doubles = reads_exact_cells(source),
               .is_table = true,
               .kept_columns = all.kept_names,
               .notes = all.notes,
               .group = source.group};
    schema_.encoding.is_legacy = source.is_legacy();
    make_readers(source, all, leave_out_ids(source, all), monitor);
    leave_out_unlabelled(source, all);
    std::vector<RowId> ids(rows());
    std::iota(ids.begin(), ids.end(), 0);
    const TableSurvey values = survey_values(ids, monitor);
    if (values.rows == 0) refuse("no row of {} has a label; check --label-column", source.data);
    if (values.rows < all.rows)
      schema_.notes.push_back(fmt::format("left out {} without a label", format_count(all.rows - values.rows, "row")));
    if (const Encoding* const saved = saved_columns(source)) {
      apply_saved(*saved, values, monitor);
    } else {
      fit_features(source, all, values, monitor);
    }
    if (all.labels > 0) resolve_labels(source, all, values);
    use_encoding(monitor);
    refuse_unknown_labels();
    note_encoding(schema_.encoding, values, schema_.notes);
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return labelled_ ? labelled_->size() : table_.survey().rows; }
  RowId row_in_source(RowId id) const override { return labelled_ ? (*labelled_)[id] : id; }

  void gather(std::span<const RowId> ids, std::span<float> features) const override { encode(ids, features.data()); }
  void gather_doubles(std::span<const RowId> ids, std::span<double> features) const override {
    encode(ids, features.data());
  }

  // A column at a time, so that the cache misses of many rows overlap.
  void gather_ids(const IdRequest& /*request*/, std::span<const RowId> ids,
                  std::span<std::int32_t> rows) const override {
    for (std::size_t column = 0; column < embedded_.size(); ++column) {
      for (std::size_t i = 0; i < ids.size(); ++i) {
        const double place = readers_[embedded_[column]].value_in(row(ids[i]));
        rows[i * embedded_.size() + column] = std::isnan(place) ? 0 : 1 + static_cast<std::int32_t>(place);
      }
    }
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    for (auto next = labels.begin(); const RowId id : ids) {
      for (const ColumnReader& label : label_readers()) *next++ = label.value_in(row(id));
    }
  }

  std::string kept_text(RowId id, std::size_t column) const override {
    return std::string(table_.kept_cell(row_in_source(id), column));
  }

  std::vector<std::string> fit_encoding(std::span<const RowId> ids, Monitor& monitor) override {
    TableSurvey values = survey_values(ids, monitor);
    std::vector<std::string> notes;
    const bool is_legacy = schema_.encoding.is_legacy;
    for (std::size_t i = 0; i < values.features(); ++i) {
      InputColumn& column = schema_.encoding.columns[i];
      const InputColumn of_all_rows =
          std::exchange(column, fit_column(std::move(values.columns[i]), readers_[i], monitor));
      note_unseen(column, is_legacy, CategoryFinder(of_all_rows, is_legacy).categories(), "in held-out rows alone",
                  notes, monitor);
    }
    use_encoding(monitor);
    return notes;
  }

  void adopt_encoding(const Encoding& encoding, Monitor& monitor) override {
    const auto is_alike = [](const InputColumn& one, const InputColumn& other) {
      return one.categories.empty() == other.categories.empty() && one.dates.has_value() == other.dates.has_value() &&
             !other.vocabulary;
    };
    if (!std::ranges::equal(encoding.columns, schema_.encoding.columns, is_alike))
      refuse("the checkpoint's columns are not those of {}; see --categorical and --embed", schema_.name);
    schema_.encoding = encoding;
    use_encoding(monitor);
  }

  std::uint64_t content_hash(Monitor& monitor) const override {
    using enum ParsedTable::Hashed;
    const bool has_rows = table_.survey().rows > 0;
    std::vector columns(table_.survey().columns.size(), has_rows ? not_at_all : by_value);
    for (const ColumnReader& reader : readers_) {
      if (has_rows) columns[reader.place()] = reader.kind() == ColumnKind::categories ? as_text : by_value;
    }
    return table_.content_hash(columns, monitor);
  }

 private:
  std::span<const Cell> row(RowId id) const { return table_.row(row_in_source(id)); }
  std::span<const ColumnReader> label_readers() const { return std::span(readers_).last(schema_.label_columns); }

  template <class Feature>
  void encode(std::span<const RowId> ids, Feature* features) const {
    for (const RowId id : ids) {
      const std::span<const Cell> cells = row(id);
      for (const ColumnReader* reader = readers_.data(); const InputColumn& column : schema_.encoding.columns) {
        if (column.width > 0) write_features(column, reader->value_in(cells), features);
        features += column.width;
        ++reader;
      }
    }
  }

  /// Takes them out of `all`, and returns the places of the other columns in this rank's table.
  std::vector<std::size_t> leave_out_ids(const DataSource& source, TableSurvey& all) {
    const std::vector<std::size_t> ids = find_id_columns(source, table_, all);
    std::vector<ColumnSurvey> columns = std::exchange(all.columns, {});
    std::vector<std::size_t> places;
    std::vector<std::string> names;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (std::ranges::binary_search(ids, i)) {
        names.push_back(quoted_cell(columns[i].name));
        continue;
      }
      places.push_back(table_.survey().rows == 0 ? 0 : place_of(columns[i].name, table_.survey(), i));
      all.columns.push_back(std::move(columns[i]));
    }
    if (!ids.empty())
      schema_.notes.push_back(
          fmt::format("left out as an id or a row number, unless --columns names it: {}", format_list(names, 8)));
    return places;
  }

  void make_readers(const DataSource& source, const TableSurvey& all, std::span<const std::size_t> places,
                    Monitor& monitor) {
    for (std::size_t i = 0; i < all.columns.size(); ++i) {
      const ColumnKind kind = kind_of(source, all, i);
      const DateOrder order = kind == ColumnKind::dates ? date_order_of(source, all, i, monitor) : DateOrder::automatic;
      const bool is_fitted = saved_columns(source) == nullptr || (i >= all.features() && source.has_new_labels);
      merges_spellings_.push_back(is_fitted && !source.is_legacy());
      readers_.emplace_back(table_, places[i], kind, order, monitor);
      chosen_.push_back(all.columns[i]);
      if (all.columns[i].vector_width > 0) embedded_.push_back(i);
    }
  }

  // Without the option, the parser has refused every gap but None, which it could not tell from a class.
  void leave_out_unlabelled(const DataSource& source, const TableSurvey& all) {
    std::vector<RowId> labelled;
    for (RowId id = 0; id < table_.survey().rows; ++id) {
      const auto labels = label_readers();
      const auto gap =
          std::ranges::find_if(labels, [&](const auto& label) { return label.has_gap_in(table_.row(id)); });
      if (gap == labels.end()) {
        if (source.read.skip_unlabelled) labelled.push_back(id);
      } else if (!source.read.skip_unlabelled) {
        refuse(
            "{}, data row {}: the label '{}' is missing; give --skip-unlabelled to leave such rows out, or name it in "
            "--categorical if None is a class",
            source.data, id + 1, all.columns[all.features() + (gap - labels.begin())].name);
      }
    }
    if (source.read.skip_unlabelled) labelled_ = std::move(labelled);
  }

  /// What the rows `ids` of all shards hold, with each column's texts in order.
  TableSurvey survey_values(std::span<const RowId> ids, Monitor& monitor) const {
    std::vector<ColumnReader::Tally> tallies;
    for (const ChosenColumn& column : chosen_) tallies.push_back({{column}});
    for (const RowId id : ids) {
      for (std::size_t i = 0; i < readers_.size(); ++i) readers_[i].add_to(tallies[i], row(id));
      monitor.progress();
    }
    TableSurvey values{.rows = ids.size(), .labels = schema_.label_columns};
    for (ColumnReader::Tally& tally : tallies) values.columns.push_back(std::move(tally.survey));
    values = merge_shards(*schema_.group, std::move(values));
    for (std::size_t i = 0; i < values.columns.size(); ++i) {
      ColumnSurvey& column = values.columns[i];
      if (readers_[i].kind() != ColumnKind::categories) continue;
      column.words =
          merges_spellings_[i] ? distinct_values(column, schema_.name, monitor) : column.words.sorted_set(monitor);
      const std::size_t maximum = column.vector_width > 0 ? kMaxEmbeddedValues : kMaxCategories;
      if (column.words.size() > maximum) refuse_many_texts(schema_.name, column, maximum);
    }
    return values;
  }

  void fit_features(const DataSource& source, const TableSurvey& all, const TableSurvey& values, Monitor& monitor) {
    Encoding& encoding = schema_.encoding;
    encoding.exact_cells = reads_exact_cells(source);
    encoding.unnamed_columns = encoding.exact_cells ? all.unnamed_columns : 0;
    std::vector<std::string> ids;
    for (std::size_t i = 0; i < all.features(); ++i) {
      encoding.columns.push_back(fit_column(values.columns[i], readers_[i], monitor));
      if (!source.is_for_training) continue;
      const ColumnKind kind = readers_[i].kind();
      if (kind == ColumnKind::categories) refuse_unlikely_categories(source, all, i, values.columns[i].words.size());
      if (kind == ColumnKind::numbers && source.read.columns.empty() && looks_like_ids(table_, readers_[i].place()))
        ids.push_back(all.columns[i].name);
    }
    note_ids(ids, schema_.notes);
  }

  void apply_saved(const Encoding& saved, const TableSurvey& values, Monitor& monitor) {
    schema_.encoding = saved;
    for (std::size_t i = 0; i < saved.columns.size(); ++i)
      note_unseen(saved.columns[i], saved.is_legacy, values.columns[i].words, "that the model never saw", schema_.notes,
                  monitor);
  }

  void resolve_labels(const DataSource& source, const TableSurvey& all, const TableSurvey& values) {
    Encoding& encoding = schema_.encoding;
    const ColumnSurvey& last = all.columns.back();
    encoding.label_column = all.labels == 1 ? last.name : "";
    encoding.several_labels.clear();
    for (std::size_t i = all.features(); all.labels > 1 && i < all.columns.size(); ++i)
      encoding.several_labels.push_back(all.columns[i].name);
    if (saved_columns(source) == nullptr || source.has_new_labels) {
      encoding.class_names = values.columns.back().words.strings();
      encoding.label_is_declared = last.is_declared;
      encoding.padded_labels.clear();
      refuse_unlikely_categories(source, all, all.columns.size() - 1, encoding.class_names.size());
      if (!encoding.class_names.empty()) note_numbers_as_classes(last, all.rows, schema_.notes);
    }
    if (all.labels == 1 && encoding.class_names.empty() && encoding.padded_labels.empty())
      encoding.padded_labels = zero_padded_numbers(last);
  }

  static std::vector<std::string> zero_padded_numbers(const ColumnSurvey& label) {
    std::set<std::string> padded;
    std::ranges::copy_if(label.spellings.strings(), std::inserter(padded, padded.end()), is_zero_padded);
    if (!label.has_all_spellings || padded.size() > kMaxCategories) return {};
    return {padded.begin(), padded.end()};
  }

  /// Brings the readers and the count of features in line with the encoding.
  void use_encoding(Monitor& monitor) {
    const Encoding& encoding = schema_.encoding;
    schema_.features = 0;
    for (const InputColumn& column : encoding.columns) schema_.features += column.width;
    for (std::size_t i = 0; i < readers_.size(); ++i) {
      if (readers_[i].kind() != ColumnKind::categories) continue;
      readers_[i].use_categories(i < encoding.columns.size() ? CategoryFinder(encoding.columns[i], encoding.is_legacy)
                                                             : CategoryFinder(encoding),
                                 monitor);
    }
  }

  void refuse_unknown_labels() const {
    if (schema_.label_columns != 1) return;
    const ColumnReader& label = readers_.back();
    for (RowId id = 0; label.kind() == ColumnKind::categories && id < rows(); ++id) {
      if (!std::isnan(label.value_in(row(id)))) continue;
      refuse("{}, data row {}, column '{}': the label {} is none of the model's classes, {}", schema_.name,
             row_in_source(id) + 1, schema_.encoding.label_column,
             quoted_cell(table_.text(row(id)[label.place()], label.place())),
             format_list(schema_.encoding.class_names, 20));
    }
  }

  StoredBytes bytes_;
  ParsedTable table_;
  Schema schema_;
  std::vector<ChosenColumn> chosen_;  ///< In the order of the first shard, like the readers: features, and then labels.
  std::vector<ColumnReader> readers_;
  std::vector<bool> merges_spellings_;          ///< For each reader.
  std::vector<std::size_t> embedded_;           ///< The places in `readers_` of the embedded columns.
  std::optional<std::vector<RowId>> labelled_;  ///< The table's rows that count, under --skip-unlabelled.
};

}  // namespace

std::unique_ptr<Dataset> open_tables(const DataSource& source, DataFormat format, std::span<const std::string> files,
                                     MemoryBudget& memory, Monitor& monitor) {
  const auto parse = [&] { return parse_tables(source, format, files, memory, monitor); };
  return std::make_unique<TableDataset>(source, source.group->parse_once(parse), monitor);
}

}  // namespace lockstep

#include "data/table/table_dataset.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"
#include "data/table/column_choice.hpp"
#include "data/table/parsed_table.hpp"
#include "data/table/survey.hpp"

namespace lockstep {
namespace {

class TableDataset final : public Dataset {
 public:
  TableDataset(const DataSource& source, Buffer parsed, Monitor& monitor)
      : bytes_(std::move(parsed)), table_(bytes_.view()), kept_columns_(source.kept_columns.size()) {
    const TableSurvey all = merge_shards(source, table_.survey);
    schema_ = {.name = source.data, .labels_name = source.data, .storage = "table"};
    schema_.label_columns = source.needs_labels ? 1 : 0;
    schema_.is_table = true;
    schema_.notes = all.notes;
    schema_.group = source.group;
    const Encoding* const saved = saved_columns(source);
    if (saved != nullptr) schema_.encoding = *saved;
    for (std::size_t i = 0; i < all.columns.size(); ++i) {
      readings_.push_back({rows() == 0 ? 0 : place_of(all.columns[i].name, table_.survey, i)});
      if (i + schema_.label_columns == all.columns.size()) {
        settle_label(source, all, monitor);
      } else {
        settle_feature(source, all, i, monitor);
      }
    }
    note_columns(all);
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return table_.survey.rows; }

  void gather(std::span<const RowId> ids, std::span<float> features) const override {
    const std::vector<InputColumn>& columns = schema_.encoding.columns;
    float* value = features.data();
    for (const RowId id : ids) {
      const Cell* const cells = row(id);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        const Cell cell = cells[readings_[i].place];
        if (columns[i].categories.empty()) {
          *value++ = cell == kMissingCell ? columns[i].fill : std::bit_cast<float>(cell);
          continue;
        }
        std::fill_n(value, columns[i].width, 0.0F);
        if (const auto found = readings_[i].codes.find(cell); found != readings_[i].codes.end())
          value[found->second] = 1;
        value += columns[i].width;
      }
    }
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    if (schema_.label_columns == 0) return;
    const Reading& label = readings_.back();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (label.codes.empty()) {
        std::memcpy(&labels[i], row(ids[i]) + label.place + 1, sizeof(double));
      } else {
        labels[i] = static_cast<double>(label.codes.at(row(ids[i])[label.place]));
      }
    }
  }

  std::string kept_text(RowId id, std::size_t column) const override {
    return std::string(table_.kept_cells[id * kept_columns_ + column]);
  }

  // Not the survey's notes and places, which change with a file's path.
  std::uint64_t content_hash(Monitor& monitor) const override {
    std::uint64_t hash = 0;
    for (const ColumnSurvey& column : table_.survey.columns) {
      hash = hash_text(caseless(column.name), hash);
      for (const std::string& word : column.words) hash = hash_text(word, hash);
    }
    return hash_in_pieces(std::as_bytes(table_.cells), hash, monitor);
  }

 private:
  struct Reading {
    std::size_t place = 0;                        ///< In this rank's rows.
    std::unordered_map<Cell, std::size_t> codes;  ///< Of categories or classes.
  };
  using Texts = std::map<Cell, std::string>;

  const Cell* row(RowId id) const { return &table_.cells[id * cells_in_row(table_.survey)]; }

  /// This rank's values in the latest column. Numbers among words, as in 1, 2, "many", are categories too.
  Texts own_texts(Monitor& monitor) const {
    Texts texts;
    if (rows() == 0) return texts;
    const ColumnSurvey& column = table_.survey.columns[readings_.back().place];
    for (Cell i = 0; i < column.words.size(); ++i) texts[kFirstWord + i] = column.words[i];
    for (RowId id = 0; column.numbers > 0 && id < rows(); ++id) {
      const Cell cell = row(id)[readings_.back().place];
      if (id % 4096 == 0) monitor.progress();
      if (cell == kMissingCell || texts.contains(cell)) continue;
      texts[cell] = fmt::format("{}", std::bit_cast<float>(cell));
      check_count(column, texts.size());
    }
    return texts;
  }

  void check_count(const ColumnSurvey& column, std::size_t count) const {
    if (count <= kMostCategories) return;
    refuse("{}: '{}' is past the limit of {} different texts; leave it out with --ignore-columns", schema_.name,
           column.name, format_count(kMostCategories));
  }

  std::vector<std::string> agree_on_texts(const ColumnSurvey& column, const Texts& own) const {
    std::set<std::string> texts(column.words.begin(), column.words.end());
    if (column.numbers > 0) {
      std::vector<double> numbers;
      for (const auto& [cell, text] : own) {
        if (!holds_word(cell)) numbers.push_back(std::bit_cast<float>(cell));
      }
      for (const std::vector<double>& shard : schema_.group->numbers_across_shards(numbers)) {
        for (const double number : shard) texts.insert(fmt::format("{}", static_cast<float>(number)));
      }
    }
    check_count(column, texts.size());
    return {texts.begin(), texts.end()};
  }

  /// Gives the latest column its codes, and returns the texts that have none.
  std::vector<std::string> assign_codes(const Texts& own, const std::vector<std::string>& known) {
    std::vector<std::string> unseen;
    for (const auto& [cell, text] : own) {
      const auto found = std::ranges::lower_bound(known, text);
      if (found != known.end() && *found == text) {
        readings_.back().codes[cell] = found - known.begin();
      } else {
        unseen.push_back(quoted_cell(text));
      }
    }
    return unseen;
  }

  void note_unseen(const InputColumn& column, std::vector<std::string> texts) {
    std::erase_if(texts, [&](const auto& text) { return std::ranges::binary_search(column.categories, text); });
    if (texts.empty()) return;
    schema_.notes.push_back(fmt::format("'{}' has values that the model never saw, which become all zeros: {}",
                                        column.name, format_list(texts)));
  }

  void settle_feature(const DataSource& source, const TableSurvey& all, std::size_t index, Monitor& monitor) {
    const ColumnSurvey& survey = all.columns[index];
    const bool is_saved = saved_columns(source) != nullptr;
    if (!is_saved) schema_.encoding.columns.push_back({.name = survey.name});
    InputColumn& column = schema_.encoding.columns[index];
    if (holds_text(survey, all.rows, is_saved ? std::optional(!column.categories.empty()) : std::nullopt)) {
      const Texts own = own_texts(monitor);
      std::vector<std::string> texts = agree_on_texts(survey, own);
      if (is_saved) {
        note_unseen(column, std::move(texts));
      } else {
        if (source.read.columns.empty()) refuse_if_id(survey, texts.size(), all.rows);
        column.width = texts.size();
        column.categories = std::move(texts);
      }
      assign_codes(own, column.categories);
    } else if (!is_saved && survey.numbers > 0) {
      column.fill = static_cast<float>(survey.sum / static_cast<double>(survey.numbers));
    }
    schema_.features += column.width;
  }

  void settle_label(const DataSource& source, const TableSurvey& all, Monitor& monitor) {
    const ColumnSurvey& survey = all.columns.back();
    std::vector<std::string>& classes = schema_.encoding.class_names;
    schema_.encoding.label_column = survey.name;
    const bool is_saved = saved_columns(source) != nullptr;
    if (!holds_text(survey, all.rows, is_saved ? std::optional(!classes.empty()) : std::nullopt)) return;
    const Texts own = own_texts(monitor);
    if (!is_saved) classes = agree_on_texts(survey, own);
    const std::vector<std::string> unseen = assign_codes(own, classes);
    if (unseen.empty()) return;
    RowId id = 0;
    while (readings_.back().codes.contains(row(id)[readings_.back().place])) ++id;
    refuse("{}, data row {}, column '{}': the label {} is none of the model's classes, {}", source.data, id + 1,
           survey.name, quoted_cell(own.at(row(id)[readings_.back().place])), format_list(classes, 20));
  }

  void note_columns(const TableSurvey& all) {
    std::vector<std::string> one_hot;
    std::vector<std::string> filled;
    std::vector<std::string> zeroed;
    for (std::size_t i = 0; const InputColumn& column : schema_.encoding.columns) {
      const bool is_text = !column.categories.empty();
      if (is_text) one_hot.push_back(fmt::format("{} ({})", column.name, format_count(column.width, "value")));
      if (const std::uint64_t missing = all.columns[i++].missing; missing > 0) {
        (is_text ? zeroed : filled).push_back(fmt::format("{} ({})", column.name, format_count(missing, "cell")));
      }
    }
    const auto note = [&](const std::string& words, const std::vector<std::string>& columns) {
      if (!columns.empty()) schema_.notes.push_back(words + format_list(columns, 8));
    };
    if (schema_.label_columns > 0) schema_.notes.push_back("the label is the column '" + all.columns.back().name + "'");
    for (const InputColumn& column : schema_.encoding.columns) {
      note_lookalikes(column.name, column.categories, schema_.notes);
    }
    note_lookalikes(schema_.encoding.label_column, schema_.encoding.class_names, schema_.notes);
    note("text columns are one-hot encoded: ", one_hot);
    note("empty or NA cells take the column's mean in the training data: ", filled);
    note("empty or NA cells of text become all zeros: ", zeroed);
  }

  StoredBytes bytes_;
  ParsedTable table_;
  std::size_t kept_columns_;
  Schema schema_;
  std::vector<Reading> readings_;  ///< For the features, and then the label.
};

}  // namespace

std::unique_ptr<Dataset> open_tables(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                                     Monitor& monitor) {
  return std::make_unique<TableDataset>(
      source, source.group->parse_once([&] { return parse_tables(source, files, memory, monitor); }), monitor);
}

}  // namespace lockstep

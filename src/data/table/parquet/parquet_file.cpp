// Parquet, through Arrow. Each value is spelt as a CSV file would have it, so that both formats give the same columns.

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/uri.h>
#include <fmt/compile.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <set>

#include "core/error.hpp"
#include "core/json.hpp"
#include "data/table/cells.hpp"
#include "data/table/table_file.hpp"
#include "data/text/json_lines.hpp"
#include "data/text/text_reader.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t kBatchRows = 4096;
constexpr std::size_t kMaxMetadataTokens = 2'000'000;

bool holds_cells(const arrow::DataType& type) {
  const arrow::Type::type id = type.id();
  if (id == arrow::Type::DICTIONARY) return holds_cells(*static_cast<const arrow::DictionaryType&>(type).value_type());
  return id == arrow::Type::NA || id == arrow::Type::BOOL || arrow::is_numeric(id) || arrow::is_decimal(id) ||
         arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) || arrow::is_temporal(id);
}

template <class Array>
void spell_as(const arrow::Array& array, std::int64_t row, std::string& text) {
  fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}"), static_cast<const Array&>(array).GetView(row));
}

void drop_zero_fraction(std::string& time) {
  const std::size_t point = time.find('.');
  const std::size_t end = time.size() - (time.ends_with('Z') ? 1 : 0);
  if (point != time.npos && time.find_first_not_of('0', point + 1) >= end) time.erase(point, end - point);
}

// The commonest types go round Arrow's scalars, which allocate.
arrow::Status spell(const arrow::Array& array, std::int64_t row, std::string& text) {
  if (array.IsNull(row)) return arrow::Status::OK();
  switch (array.type_id()) {
    case arrow::Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return spell(*coded.dictionary(), coded.GetValueIndex(row), text);
    }
    case arrow::Type::BOOL:
      text = static_cast<const arrow::BooleanArray&>(array).Value(row) ? "True" : "False";
      break;
    case arrow::Type::DOUBLE:
      spell_as<arrow::DoubleArray>(array, row, text);
      break;
    case arrow::Type::FLOAT:
      spell_as<arrow::FloatArray>(array, row, text);
      break;
    case arrow::Type::INT64:
      spell_as<arrow::Int64Array>(array, row, text);
      break;
    case arrow::Type::INT32:
      spell_as<arrow::Int32Array>(array, row, text);
      break;
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
      spell_as<arrow::BinaryArray>(array, row, text);
      break;
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY:
      spell_as<arrow::LargeBinaryArray>(array, row, text);
      break;
    default:
      ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Scalar> scalar, array.GetScalar(row));
      text = scalar->ToString();
      if (arrow::is_temporal(array.type_id())) drop_zero_fraction(text);
  }
  if (arrow::is_floating(array.type_id()) && text.ends_with("nan")) text.clear();
  return arrow::Status::OK();
}

// pandas stores its index last, where the label is looked for, and in a CSV file first.
std::vector<int> fields_with_index_first(const arrow::Schema& schema) {
  std::vector<int> fields(schema.num_fields());
  std::iota(fields.begin(), fields.end(), 0);
  const std::string text = schema.metadata() ? schema.metadata()->Get("pandas").ValueOr("") : "";
  if (!find_json_fault(text, kMaxMetadataTokens).empty()) return fields;
  const SortedJson pandas = SortedJson::parse(text);
  if (!pandas.contains("index_columns")) return fields;
  const SortedJson& index = pandas["index_columns"];
  std::stable_partition(fields.begin(), fields.end(), [&](int field) {
    return std::find(index.begin(), index.end(), schema.field(field)->name()) != index.end();
  });
  return fields;
}

/// Goes through the rows of some of a file's columns.
class ParquetCursor {
 protected:
  ParquetCursor(std::string path, Monitor& monitor) : path_(std::move(path)), monitor_(monitor) {
    monitor.phase("reading " + path_);
    parquet::arrow::FileReaderBuilder builder;
    parquet::ReaderProperties checked;
    checked.set_page_checksum_verification(true);
    check(builder.Open(value_of(arrow::io::ReadableFile::Open(path_)), checked));
    parquet::ArrowReaderProperties properties(/*use_threads=*/false);
    properties.set_batch_size(kBatchRows);
    properties.set_pre_buffer(false);  // It would start threads.
    reader_ = value_of(builder.properties(properties)->Build());
    check(reader_->GetSchema(&schema_));
  }

  void start(const std::vector<int>& leaves) {
    std::vector<int> groups(reader_->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = value_of(reader_->GetRecordBatchReader(groups, leaves));
  }

  /// Moves to the next row, if there is one. It is then at `in_batch_` in `columns_`.
  bool advance() {
    for (++in_batch_; in_batch_ >= batch_rows_; in_batch_ = 0) {
      const std::shared_ptr<arrow::RecordBatch> batch = value_of(batches_->Next());
      if (batch == nullptr) return false;
      check(batch->Validate());
      columns_ = batch->columns();
      batch_rows_ = batch->num_rows();
      monitor_.progress();
    }
    ++rows_;
    return true;
  }

  void check(const arrow::Status& status) const {
    if (!status.ok()) refuse("cannot read {} as Parquet: {}", path_, status.message());
  }

  template <class T>
  T value_of(arrow::Result<T> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  std::string path_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<arrow::Schema> schema_;
  arrow::ArrayVector columns_;
  std::int64_t in_batch_ = 0;
  std::uint64_t rows_ = 0;

 private:
  Monitor& monitor_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::int64_t batch_rows_ = 0;
};

class ParquetRows final : public JsonRows, ParquetCursor {
 public:
  ParquetRows(std::string path, Monitor& monitor) : ParquetCursor(std::move(path), monitor) {
    std::vector<int> leaves(reader_->parquet_reader()->metadata()->num_columns());
    std::iota(leaves.begin(), leaves.end(), 0);
    start(leaves);
  }

  std::optional<JsonRow> next() override {
    if (!advance()) return {};
    JsonRow row{Json::object(), place()};
    for (int column = 0; column < schema_->num_fields(); ++column)
      row.fields[checked_text(schema_->field(column)->name())] = json_at(*columns_[column], in_batch_);
    return row;
  }

 private:
  std::string place() const { return fmt::format("row {} of {}", format_count(rows_), path_); }

  const std::string& checked_text(const std::string& text) const {
    if (valid_utf8_bytes(text) < text.size()) refuse("{} has a text that is not UTF-8", place());
    return text;
  }

  template <class List>
  Json list_at(const arrow::Array& array, std::int64_t row) const {
    const auto& list = static_cast<const List&>(array);
    Json items = Json::array();
    for (std::int64_t i = 0; i < list.value_length(row); ++i)
      items.push_back(json_at(*list.values(), list.value_offset(row) + i));
    return items;
  }

  // A struct has every field that any row has, so its nulls stand for missing keys.
  Json struct_at(const arrow::StructArray& array, std::int64_t row) const {
    Json fields = Json::object();
    for (int field = 0; field < array.num_fields(); ++field) {
      if (Json value = json_at(*array.field(field), row); !value.is_null())
        fields[checked_text(array.type()->field(field)->name())] = std::move(value);
    }
    return fields;
  }

  /// Null for bytes, such as an image's.
  Json json_at(const arrow::Array& array, std::int64_t row) const {
    const arrow::Type::type type = array.type_id();
    if (array.IsNull(row)) return {};
    if (type == arrow::Type::LIST) return list_at<arrow::ListArray>(array, row);
    if (type == arrow::Type::LARGE_LIST) return list_at<arrow::LargeListArray>(array, row);
    if (type == arrow::Type::FIXED_SIZE_LIST) return list_at<arrow::FixedSizeListArray>(array, row);
    if (type == arrow::Type::STRUCT) return struct_at(static_cast<const arrow::StructArray&>(array), row);
    if (type == arrow::Type::BOOL) return static_cast<const arrow::BooleanArray&>(array).Value(row);
    if (type == arrow::Type::MAP) {
      Json fields = Json::object();
      for (Json& entry : list_at<arrow::ListArray>(array, row))
        fields[entry["key"].is_string() ? entry["key"].get<std::string>() : entry["key"].dump()] = entry["value"];
      return fields;
    }
    if (type == arrow::Type::EXTENSION) {
      const auto& extended = static_cast<const arrow::ExtensionArray&>(array);
      const Json stored = json_at(*extended.storage(), row);
      const bool is_json = stored.is_string() && extended.extension_type()->extension_name() == "arrow.json";
      return is_json ? parse_json_line(stored.get<std::string>(), place()) : stored;
    }
    if (!holds_cells(*array.type())) return {};
    std::string text;
    check(spell(array, row, text));
    if ((type == arrow::Type::BINARY || type == arrow::Type::LARGE_BINARY) && valid_utf8_bytes(text) < text.size())
      return {};
    if (!arrow::is_numeric(type)) return checked_text(text);
    const Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    return !number.is_number() ? Json() : arrow::is_floating(type) ? Json(number.get<double>()) : number;
  }
};

class ParquetFile final : public TableFile, ParquetCursor {
 public:
  ParquetFile(std::string path, const DataSource& source, Monitor& monitor) : ParquetCursor(std::move(path), monitor) {
    add_partitions(source.data);
    fields_ = fields_with_index_first(*schema_);
    for (const int field : fields_) header_.names.emplace_back(trimmed_cell(schema_->field(field)->name()));
    header_.filled_columns = header_.names.size();
    texts_.resize(header_.names.size());
    cells_.assign(texts_.begin(), texts_.end());
  }

  const TableHeader& header() const override { return header_; }

  void select(const ColumnPlaces& places) override {
    std::set<std::size_t> wanted(places.used.begin(), places.used.end());
    wanted.insert(places.kept.begin(), places.kept.end());
    selected_.assign(wanted.lower_bound(partitions_), wanted.end());
    std::vector<int> leaves;
    for (const std::size_t index : selected_) {
      const arrow::Field& field = *schema_->field(fields_[index - partitions_]);
      if (!holds_cells(*field.type())) {
        refuse("{}: '{}' holds {}, and a cell must be one number, text or date; leave it out with --ignore-columns",
               path_, field.name(), field.type()->ToString());
      }
      if (field.metadata() && field.metadata()->Get("ARROW:extension:name").ValueOr("") == "pandas.period")
        refuse("{}: '{}' holds pandas' periods, which are stored as bare counts; save them with to_timestamp()", path_,
               field.name());
      leaves.push_back(reader_->manifest().schema_fields[fields_[index - partitions_]].column_index);
    }
    start(leaves);
  }

  bool read(TableRow& row) override {
    if (!advance()) return false;
    for (std::size_t i = 0; const std::size_t index : selected_) {
      texts_[index].clear();
      check(spell(*columns_[i++], in_batch_, texts_[index]));
      cells_[index] = trimmed_cell(texts_[index]);
    }
    row = {cells_};
    return true;
  }

  std::string place(std::size_t index) const override {
    return fmt::format("{}, row {}, column '{}'", path_, rows_, header_.names[index]);
  }

 private:
  // They come first, so that the last column is still the label.
  void add_partitions(const std::string& named) {
    const std::size_t below = std::ranges::mismatch(named, path_).in2 - path_.begin();
    const std::size_t start = below == named.size() ? below : path_.rfind('/', below) + 1;
    for (const std::filesystem::path& part : std::filesystem::path(path_.substr(start)).parent_path()) {
      const std::string& folder = part.native();
      const std::size_t equals = folder.find('=');
      if (equals == folder.npos || !schema_->GetAllFieldIndices(folder.substr(0, equals)).empty()) continue;
      header_.names.push_back(arrow::util::UriUnescape(folder.substr(0, equals)));
      const std::string value = arrow::util::UriUnescape(folder.substr(equals + 1));
      texts_.push_back(value == "__HIVE_DEFAULT_PARTITION__" ? "" : value);
    }
    partitions_ = texts_.size();
  }

  TableHeader header_;
  std::size_t partitions_ = 0;
  std::vector<int> fields_;            ///< Of the columns after those.
  std::vector<std::size_t> selected_;  ///< Of the columns that the file itself holds.
  std::vector<std::string> texts_;
  std::vector<std::string_view> cells_;
};

}  // namespace

std::unique_ptr<JsonRows> open_parquet_rows(const std::string& path, Monitor& monitor) {
  return std::make_unique<ParquetRows>(path, monitor);
}

std::unique_ptr<TableFile> open_parquet(const std::string& path, const DataSource& source, Monitor& monitor) {
  return std::make_unique<ParquetFile>(path, source, monitor);
}

}  // namespace lockstep

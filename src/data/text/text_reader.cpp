#include "data/text/text_reader.hpp"

#include <algorithm>
#include <filesystem>

#include "core/error.hpp"
#include "core/input_file.hpp"
#include "data/chat/layouts.hpp"
#include "data/source_files.hpp"
#include "data/splits.hpp"
#include "data/table/cells.hpp"
#include "data/table/table_file.hpp"
#include "data/text/json_lines.hpp"

namespace lockstep {
namespace {

/// JSON with a row on each line; or with rows that may span lines, in an array or one after another.
class JsonFile final : public JsonRows {
 public:
  JsonFile(const std::string& path, bool rows_span_lines, Monitor& monitor) : file_(path, monitor) {
    file_.begin_text();
    is_in_array_ = skip(kSpace) == '[';
    if (is_in_array_) advance(1);
    rows_span_lines_ = rows_span_lines || is_in_array_;
  }

  std::optional<JsonRow> next() override {
    if (!find_row()) return {};
    const std::size_t length = rows_span_lines_ ? length_of_value() : length_of_line();
    const std::string_view json = std::string_view(pending_).substr(start_, length);
    if (const std::size_t valid = valid_utf8_bytes(json); valid < json.size())
      refuse_text_encoding(file_.name(), line_ + std::ranges::count(json.substr(0, valid), '\n'), json[valid]);
    std::string place = fmt::format("line {} of {}", format_count(line_), file_.name());
    if (is_in_array_) place = fmt::format("row {}, at {},", format_count(++rows_), place);
    Json fields = parse_json_line(json, place);
    advance(length);
    return JsonRow{std::move(fields), std::move(place)};
  }

 private:
  static constexpr std::string_view kSpace = " \t\r\n\v\f";

  /// Nothing at the file's end.
  std::optional<char> at(std::size_t offset) {
    if (start_ + offset == pending_.size()) {
      pending_.erase(0, std::exchange(start_, 0));
      if (!read_more_text(file_, pending_, line_)) return {};
    }
    return pending_[start_ + offset];
  }

  void advance(std::size_t bytes) {
    line_ += std::ranges::count(std::string_view(pending_).substr(start_, bytes), '\n');
    start_ += bytes;
  }

  /// Returns the first character that is none of `skipped`.
  std::optional<char> skip(std::string_view skipped) {
    while (at(0) && skipped.find(pending_[start_]) != skipped.npos) advance(1);
    return at(0);
  }

  bool find_row() {
    if (is_in_array_ && skip(kSpace) == ',') advance(1);
    const std::optional<char> next = skip(kSpace);
    if (!is_in_array_) return next.has_value();
    if (!next) refuse("{} ends within its array, at line {}", file_.name(), format_count(line_));
    if (next != ']') return true;
    advance(1);
    if (skip(kSpace)) refuse("line {} of {} follows the end of its array of rows", format_count(line_), file_.name());
    return is_in_array_ = false;
  }

  std::size_t length_of_line() {
    for (std::size_t length = 0;; length = pending_.size() - start_) {
      if (!at(length)) return length;
      if (const std::size_t end = pending_.find('\n', start_ + length); end != pending_.npos) return end - start_;
    }
  }

  // A string cannot span lines, so one that does ends the row, and the parser names the fault.
  std::size_t length_of_value() {
    std::size_t length = 0;
    int depth = 0;
    for (bool is_in_string = false, is_escaped = false; const std::optional<char> next = at(length);) {
      ++length;
      if (is_in_string && next == '\n') break;
      if (std::exchange(is_escaped, false)) continue;
      is_escaped = is_in_string && next == '\\';
      is_in_string ^= next == '"';
      if (!is_in_string && (*next == '{' || *next == '[')) ++depth;
      if (!is_in_string && (*next == '}' || *next == ']')) --depth;
      if (depth <= 0 && !is_in_string) break;
    }
    return length;
  }

  InputFile file_;
  std::string pending_;
  std::size_t start_ = 0;  ///< Of what has not been taken, in `pending_`.
  std::uint64_t line_ = 1;
  std::uint64_t rows_ = 0;
  bool is_in_array_ = false;
  bool rows_span_lines_ = false;
};

class CsvRows final : public JsonRows {
 public:
  CsvRows(const std::string& path, DataSource source, Monitor& monitor) {
    source.read.header = HeaderRow::yes;
    file_ =
        open_csv(path, source, {.may_be_one_column = true, .keeps_single_quotes = true, .keeps_blanks = true}, monitor);
    file_->select({.width = file_->header().filled_columns});
    for (const std::string& name : std::span(file_->header().names).first(file_->header().filled_columns))
      names_.push_back(field_name_for(name, source.read));
  }

  /// A row with no text in its fields.
  Json blank_row() const {
    Json fields = Json::object();
    for (const std::string& name : names_) fields[name] = "";
    return fields;
  }

  std::optional<JsonRow> next() override {
    TableRow row;
    if (!file_->read(row)) return {};
    JsonRow made{Json::object(), file_->place(0)};
    made.place.resize(made.place.rfind(", column") + 1);
    for (std::size_t column = 0; column < names_.size(); ++column) {
      const std::string_view cell = row.cells[column];
      if (valid_utf8_bytes(cell) < cell.size()) refuse_other_encoding(file_->place(column));
      made.fields[names_[column]] = cell;
    }
    return made;
  }

 private:
  std::unique_ptr<TableFile> file_;
  std::vector<std::string> names_;
};

// A table is a plain text too, and stays one unless its header or an option names fields that a model can learn from.
bool is_read_as_table(const std::string& file, const DataSource& source, Monitor& monitor) {
  const ReadOptions& read = source.read;
  if (!read.text_field.empty() || !read.prompt_field.empty() || !read.completion_field.empty()) return true;
  std::error_code shows_when_read;
  if ((source.resumed != nullptr && source.resumed->is_legacy) ||
      !std::filesystem::is_regular_file(file, shows_when_read))
    return false;
  if (std::filesystem::is_empty(file, shows_when_read)) return true;  // It has no rows, as a shard may.
  try {
    if (is_conversation(CsvRows(file, source, monitor).blank_row(), read)) return true;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what is no table may still be a text.
  }
  source.note(
      fmt::format("warning: {} is read as one plain text, header included. To read its columns, give "
                  "--prompt-field and --completion-field, or --text-field",
                  file));
  return false;
}

DataFormat text_format_of(const std::string& file, const DataSource& source, Monitor& monitor) {
  const DataFormat wanted = source.read.format;
  if (wanted == DataFormat::libsvm || wanted == DataFormat::tfrecord)
    refuse("a language model reads --format text, jsonl, csv, tsv or parquet, not {}", name_in(kFormatNames, wanted));
  if (wanted != DataFormat::automatic) return wanted;
  const std::string extension = inner_extension(file);
  if (extension == ".npy" || extension == ".bin")
    refuse("{} holds tokens, and other files are text; narrow the glob", file);
  if (extension == ".arrow") refuse("{} is no text; save its rows as .jsonl or .parquet", file);
  if (extension == ".json") return DataFormat::automatic;
  if (std::ranges::count(std::array{".jsonl", ".ndjson", ".jsonlines", ".jl", ".ldjson"}, extension) > 0)
    return DataFormat::jsonl;
  const DataFormat format = format_of({file}, wanted);
  const bool is_table = format == DataFormat::csv || format == DataFormat::tsv;
  return format == DataFormat::parquet || (is_table && is_read_as_table(file, source, monitor)) ? format
                                                                                                : DataFormat::text;
}

std::unique_ptr<JsonRows> open_rows(const std::string& path, DataFormat format, const DataSource& source,
                                    Monitor& monitor) {
  if (format == DataFormat::parquet) return open_parquet_rows(path, monitor);
  if (format == DataFormat::csv || format == DataFormat::tsv) return std::make_unique<CsvRows>(path, source, monitor);
  return std::make_unique<JsonFile>(path, format == DataFormat::automatic, monitor);
}

}  // namespace

TextReader::TextReader(const DataSource& source, Monitor& monitor)
    : source_(source),
      monitor_(monitor),
      files_(parts_to_read(source, source.without_added(source.data, parquet_parts_in(source.data, monitor)))) {
  if (files_.empty()) files_ = source.files_of(source.data);
  for (const std::string& file : files_) formats_.push_back(text_format_of(file, source, monitor));
}

const JsonRow* TextReader::first_row() {
  for (; !peeked_ && next_file_ < files_.size() && formats_[next_file_] != DataFormat::text; ++next_file_) {
    open_ = open_rows(files_[next_file_], formats_[next_file_], source_, monitor_);
    peeked_ = open_->next();
  }
  return peeked_ ? &*peeked_ : nullptr;
}

void TextReader::read(const std::function<void(JsonRow)>& take_row,
                      const std::function<void(const std::string&)>& take_plain) {
  for (;;) {
    for (first_row(); peeked_; peeked_ = open_->next()) take_row(std::move(*peeked_));
    if (next_file_ == files_.size()) return;
    if (formats_[next_file_] == DataFormat::text) take_plain(files_[next_file_++]);
  }
}

void TextReader::read_rows(const std::function<void(JsonRow)>& take_row) {
  read(take_row, [](const std::string& file) {
    refuse("{} is plain text, and rows are needed, as JSON, CSV or Parquet; give --format, or narrow the glob", file);
  });
}

bool read_more_text(InputFile& file, std::string& pending, std::uint64_t line) {
  constexpr std::size_t kReadBytes = 128 << 10;
  constexpr std::size_t kMaxUncutBytes = 256 << 20;
  if (pending.size() > kMaxUncutBytes)
    refuse("{} has over {} from line {} on that cannot be cut; split it into several files or lines", file.name(),
           format_bytes(kMaxUncutBytes), format_count(line));
  const std::size_t size = pending.size();
  pending.resize(size + kReadBytes);
  pending.resize(size + file.read(std::span(pending).subspan(size)));
  return pending.size() > size;
}

void refuse_text_encoding(const std::string& file, std::uint64_t line, char byte) {
  refuse("{} is not UTF-8: line {} has the byte 0x{:02x}; convert it, as with iconv -f WINDOWS-1252 -t UTF-8", file,
         format_count(line), static_cast<unsigned char>(byte));
}

}  // namespace lockstep

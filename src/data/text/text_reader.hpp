#pragma once

// The files that a language model reads: plain text, or rows of named fields as JSON, CSV or Parquet.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "data/dataset.hpp"

namespace lockstep {

class InputFile;

struct JsonRow {
  Json fields;        ///< Its strings are valid UTF-8.
  std::string place;  ///< For messages: "line 3 of a.jsonl".
};

class JsonRows {
 public:
  virtual ~JsonRows() = default;

  virtual std::optional<JsonRow> next() = 0;
};

std::unique_ptr<JsonRows> open_parquet_rows(const std::string& path, Monitor& monitor);

/// Goes through a source's files once, so that they may be pipes.
class TextReader {
 public:
  TextReader(const DataSource& source, Monitor& monitor);

  bool is_one_plain_text() const { return files_.size() == 1 && formats_.front() == DataFormat::text; }
  bool starts_with_plain_text() const { return formats_.front() == DataFormat::text; }

  /// Null if there is none before the end, or before a plain text.
  const JsonRow* first_row();

  /// Calls `take_row` for each row, and `take_plain` with the path of each plain text, in order.
  void read(const std::function<void(JsonRow)>& take_row, const std::function<void(const std::string&)>& take_plain);
  /// Refuses a plain text.
  void read_rows(const std::function<void(JsonRow)>& take_row);

 private:
  const DataSource& source_;
  Monitor& monitor_;
  std::vector<std::string> files_;
  std::vector<DataFormat> formats_;  ///< `automatic` stands for a .json file.
  std::size_t next_file_ = 0;
  std::unique_ptr<JsonRows> open_;
  std::optional<JsonRow> peeked_;
};

/// Appends the file's next bytes to `pending`, which starts at `line`. Returns whether there were any.
bool read_more_text(InputFile& file, std::string& pending, std::uint64_t line);

[[noreturn]] void refuse_text_encoding(const std::string& file, std::uint64_t line, char byte);

}  // namespace lockstep

#pragma once

// What a format of tables supplies: the names of its columns, and its rows as text. All that follows is shared.

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

struct TableHeader {
  std::vector<std::string> names;  ///< Without a header, "1", "2" and so on. None in an empty file.
  std::size_t filled_columns = 0;  ///< Some programs end every row with a separator, so the rest may be no columns.
  bool has_names = true;
  bool commas_are_decimal = false;  ///< Even in 1,234.
  std::vector<std::string> notes;
};

/// What the options, the model and earlier files say of a file's header.
struct HeaderHints {
  std::vector<std::string> known_names;  ///< A first row that holds one of them is a header.
  bool is_unlikely = false;              ///< Then only words above numbers are one.
  bool may_be_one_column = false;        ///< Then spaces part no cells.
  bool keeps_single_quotes = false;      ///< As part of a name or a category, which version 1 did.
  bool keeps_blanks = false;             ///< At the ends of cells, where a text's belong to it.
};

/// Where the columns that are read lie in a file.
struct ColumnPlaces {
  std::vector<std::size_t> used;
  std::vector<std::size_t> kept;
  std::size_t width = 0;  ///< The cells that each row must have.
};

struct TableRow {
  std::span<const std::string_view> cells;  ///< Trimmed, and at least `ColumnPlaces::width`. A null is empty.
  std::span<const std::size_t> nominal;     ///< The cells that the file marks as names, as Weka's quotes do.
};

class TableFile {
 public:
  virtual ~TableFile() = default;

  virtual const TableHeader& header() const = 0;

  /// Comes before the first row. Other cells need not be read.
  virtual void select(const ColumnPlaces& places) = 0;

  /// Whether there was another. It holds until the next call.
  virtual bool read(TableRow& row) = 0;

  /// Of a cell in the latest row, as in "a.csv, line 7, column 3".
  virtual std::string place(std::size_t index) const = 0;
};

std::unique_ptr<TableFile> open_csv(const std::string& path, const DataSource& source, const HeaderHints& hints,
                                    Monitor& monitor);

/// Folders such as year=2024, below what `source` names, give columns too.
std::unique_ptr<TableFile> open_parquet(const std::string& path, const DataSource& source, Monitor& monitor);

}  // namespace lockstep

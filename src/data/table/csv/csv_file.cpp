#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table/csv/dialect.hpp"

namespace lockstep {
namespace {

InputFile& as_utf8(InputFile& file, const std::string& encoding) {
  if (!encoding.empty()) file.decode_from(encoding);
  return file;
}

class CsvFile final : public TableFile {
 public:
  CsvFile(const std::string& path, const DataSource& source, const HeaderHints& hints, Monitor& monitor)
      : file_(path, monitor),
        dialect_(find_dialect(as_utf8(file_, source.read.encoding), source.read, hints)),
        reader_(path, "", dialect_.syntax, &file_),
        skips_empty_rows_(source.needs_labels) {
    while (dialect_.header.names.empty() && reader_.next()) {
      if (!reader_.is_empty()) refuse("{}: no header or whole row is in the file's first 4 MiB", reader_.place(0));
    }
  }

  const TableHeader& header() const override { return dialect_.header; }
  void select(const ColumnPlaces& places) override { empty_row_.resize(places.width); }
  std::string place(std::size_t index) const override { return reader_.place(index); }

  bool read(TableRow& row) override {
    while (reader_.next()) {
      if (reader_.line() < dialect_.first_line || (skips_empty_rows_ && reader_.is_empty())) continue;
      row = {reader_.is_empty() ? empty_row_ : reader_.cells()};
      if (dialect_.quotes_mark_names) row.nominal = reader_.single_quoted();
      check_width(row.cells);
      return true;
    }
    return false;
  }

 private:
  void check_width(std::span<const std::string_view> cells) const {
    const std::size_t width = empty_row_.size();
    if (cells.size() >= width && std::ranges::all_of(cells.subspan(width), &std::string_view::empty)) return;
    refuse(
        "{}: the row has {}, and the table has {}; put quotes round a cell that holds the separator{}, or see "
        "--separator",
        place(std::min(width, cells.size())), format_count(cells.size(), "cell"), format_count(width, "column"),
        cells.size() == width + 1 ? ", give any row names a name in the header" : "");
  }

  InputFile file_;
  Dialect dialect_;
  RecordReader reader_;
  bool skips_empty_rows_;  ///< A row without a label teaches nothing, but each row is owed its prediction.
  std::vector<std::string_view> empty_row_;
};

}  // namespace

std::unique_ptr<TableFile> open_csv(const std::string& path, const DataSource& source, const HeaderHints& hints,
                                    Monitor& monitor) {
  return std::make_unique<CsvFile>(path, source, hints, monitor);
}

}  // namespace lockstep

#pragma once

#include "core/input_file.hpp"
#include "data/table/csv/records.hpp"
#include "data/table/table_file.hpp"

namespace lockstep {

/// How one file is laid out, as its first rows show.
struct Dialect {
  Syntax syntax;
  TableHeader header;
  std::uint64_t first_line = 1;    ///< Of the data. Above it are the title and the header.
  bool quotes_mark_names = false;  ///< Single quotes do, since other numbers have none.
};

/// Takes only a byte-order mark from `file`.
Dialect find_dialect(InputFile& file, const ReadOptions& options, const HeaderHints& hints);

}  // namespace lockstep

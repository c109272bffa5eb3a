#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/input_file.hpp"

namespace lockstep {

/// How one file is laid out, as its first rows show.
struct Dialect {
  char separator = ',';
  std::uint64_t first_line = 1;    ///< Of the data. Above it are the title and the header.
  std::vector<std::string> names;  ///< Without a header, "1", "2" and so on. None in an empty file.
  std::size_t filled_columns = 0;  ///< Some programs end every row with a separator, so the rest may be no columns.
  bool has_header = false;
  bool has_title = false;
};

/// What tells a header from a row of data, beside the file itself.
struct HeaderHints {
  std::vector<std::string> known_names;  ///< A first row that holds one of them is a header.
  bool is_unlikely = false;              ///< Then only words above numbers are one.
};

/// Takes only a byte-order mark from `file`.
Dialect find_dialect(InputFile& file, const HeaderHints& hints);

}  // namespace lockstep

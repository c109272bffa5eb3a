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
  bool has_header = false;
  bool has_title = false;
};

/// Takes only a byte-order mark from `file`. A first row that holds one of `known_names` is a header.
Dialect find_dialect(InputFile& file, std::span<const std::string> known_names);

}  // namespace lockstep

#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

/// What is known of parsed examples, apart from their rows. Without any rows, only what the source said is.
struct ExampleLayout {
  std::uint64_t rows = 0;
  std::vector<InputColumn> columns;
  std::string label_column;
  std::size_t label_width = 0;
  std::vector<std::string> label_names;  ///< In the order in which they came, which the rows' labels count by.
  std::vector<std::string> kept_cells;   ///< Row by row.

  /// A row has its labels as doubles, and then each column's floats or bytes.
  std::size_t row_bytes() const;
};

std::string to_bytes(const ExampleLayout& layout);
ExampleLayout layout_from_bytes(std::string_view bytes);

/// The rows, then the layout, then the layout's size in 8 bytes.
Buffer parse_examples(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                      Monitor& monitor);
ExampleLayout layout_of(const Buffer& parsed);

}  // namespace lockstep

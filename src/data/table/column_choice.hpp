#pragma once

#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "data/table/dialect.hpp"

namespace lockstep {

struct ColumnPlaces {
  std::vector<std::size_t> used;  ///< In the order of `ColumnChoice::names`.
  std::vector<std::size_t> kept;
  std::size_t width = 0;  ///< The cells that each row must have.
};

/// Which columns are read. A saved model says, or else the options and the first file. Each file has its own order.
class ColumnChoice {
 public:
  explicit ColumnChoice(const DataSource& source) : source_(source) {}

  /// From the options, the model and earlier files.
  HeaderHints header_hints() const;

  /// Adds to `notes` what the user should know of the first file.
  ColumnPlaces place_in(const std::string& file, const Dialect& dialect, std::vector<std::string>& notes);

  /// The features, and then the label if it is needed.
  const std::vector<std::string>& names() const { return names_; }

 private:
  const DataSource& source_;
  std::vector<std::string> names_;
  std::string first_file_;
};

/// The encoding to apply, if the source's model was trained on named columns.
inline const Encoding* saved_columns(const DataSource& source) {
  return source.encoding != nullptr && !source.encoding->columns.empty() ? source.encoding : nullptr;
}

inline bool reads_exact_cells(const DataSource& source) {
  return saved_columns(source) != nullptr ? source.encoding->exact_cells : source.exact_cells;
}

}  // namespace lockstep

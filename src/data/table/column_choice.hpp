#pragma once

#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "data/table/dialect.hpp"

namespace lockstep {

struct ColumnPlaces {
  std::vector<std::size_t> used;  ///< In the order of `ColumnChoice::names`.
  std::vector<std::size_t> kept;
};

/// Which columns are read. A saved model says, or else the options and the first file. Each file has its own order.
class ColumnChoice {
 public:
  explicit ColumnChoice(const DataSource& source) : source_(source) {}

  /// Every name that the options, the model or an earlier file gave.
  std::vector<std::string> known_names() const;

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

}  // namespace lockstep

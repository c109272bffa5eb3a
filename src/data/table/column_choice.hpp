#pragma once

#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "data/table/table_file.hpp"

namespace lockstep {

struct ChosenColumn {
  std::string name;
  bool is_declared = false;      ///< As in `InputColumn`.
  std::size_t vector_width = 0;  ///< If it is embedded.
};

class Header;

/// Which columns are read. A saved model says, or else the options and the first file. Each file has its own order.
class ColumnChoice {
 public:
  explicit ColumnChoice(const DataSource& source) : source_(source) {}

  HeaderHints header_hints() const;

  /// Adds to `notes` what the user should know. The places that are used are in the order of `columns`.
  ColumnPlaces place_in(const std::string& file, const TableHeader& found, std::vector<std::string>& notes);

  /// The features, and then the labels if they are needed.
  const std::vector<ChosenColumn>& columns() const { return columns_; }
  std::size_t labels() const { return labels_; }
  const std::vector<std::string>& kept_names() const { return kept_names_; }

 private:
  void choose_by_model(const Encoding& saved, const Header& header);
  void choose_by_options(const Header& header);
  void declare(const Header& header, const std::string& name, std::size_t vector_width);
  void refuse_further_columns(const Header& header, const ColumnPlaces& places) const;

  const DataSource& source_;
  std::vector<ChosenColumn> columns_;
  std::size_t labels_ = 0;
  std::vector<std::string> kept_names_;
  std::string first_file_;
};

/// The encoding to apply, if the source's model was trained on named columns.
inline const Encoding* saved_columns(const DataSource& source) {
  return source.encoding != nullptr && !source.encoding->columns.empty() ? source.encoding : nullptr;
}

/// That, or else the one that the run has had so far.
inline const Encoding* earlier_encoding(const DataSource& source) {
  return saved_columns(source) != nullptr ? source.encoding : source.resumed;
}

inline bool reads_exact_cells(const DataSource& source) {
  return earlier_encoding(source) == nullptr || earlier_encoding(source)->exact_cells;
}

}  // namespace lockstep

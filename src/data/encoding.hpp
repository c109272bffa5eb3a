#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace lockstep {

/// A named column of a file, and the features that it becomes.
struct InputColumn {
  std::string name;
  std::size_t width = 1;                ///< In features.
  std::vector<std::string> categories;  ///< Ascending, for a column of text, which is one-hot. Empty for numbers.
  float fill = 0;                       ///< What a missing number becomes.
  bool holds_bytes = false;             ///< Raw bytes, which are scaled like pixels.

  bool operator==(const InputColumn&) const = default;
};

/// How a file's columns became features and labels. A reader works it out from the training data. It is saved with
/// the model, and the reader of any other data is given it to apply.
struct Encoding {
  std::vector<InputColumn> columns;  ///< In the order of the features. Empty for a format without names.
  std::string label_column;
  std::vector<std::string> class_names;  ///< Ascending, if labels are names. A label is then its place here.

  bool sparse = false;
  std::size_t first_index = 0;  ///< Of sparse features, as the file counts them: 0 or 1.

  bool operator==(const Encoding&) const = default;
};

}  // namespace lockstep

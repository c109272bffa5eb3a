#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.hpp"

namespace lockstep {

/// A named column of a file, and the features that it becomes.
struct InputColumn {
  std::string name;
  std::size_t width = 1;                ///< In features.
  std::vector<std::string> categories;  ///< Ascending, for a column of text, which is one-hot. Empty for numbers.
  double fill = 0;                      ///< What a missing number becomes.
  bool holds_bytes = false;             ///< Raw bytes, which are scaled like pixels.

  bool operator==(const InputColumn&) const = default;
};

/// How samples become images.
struct ImageEncoding {
  Shape shape;  ///< Empty unless the model takes images. Their features then have the channels last.

  // For image files, whose shorter side is scaled before the centre is taken.
  double kept_share = 1;  ///< Of that side.
  bool is_bicubic = false;

  bool operator==(const ImageEncoding&) const = default;
};

/// How text becomes samples.
struct TextEncoding {
  std::size_t context = 0;                    ///< The tokens in a sample. 0 unless the model takes text.
  std::string tokenizer;                      ///< "bytes", the hash of a tokenizer.json, or nothing if none is known.
  std::vector<std::int32_t> end_of_text;      ///< The first parts documents, and any ends generation.
  std::optional<std::int32_t> start_of_text;  ///< Only passed on to config.json.

  bool operator==(const TextEncoding&) const = default;
};

/// How a file's columns became features and labels. A reader works it out from the training data. It is saved with
/// the model, and the reader of any other data is given it to apply.
struct Encoding {
  std::vector<InputColumn> columns;  ///< In the order of the features. Empty for a format without names.
  std::string label_column;
  std::vector<std::string> class_names;  ///< Ascending, if labels are names. A label is then its place here.

  bool sparse = false;
  std::size_t first_index = 0;  ///< Of sparse features, as the file counts them: 0 or 1.

  /// A table's numbers are read as doubles, and among categories as they are spelt. Version 1 rounded them to float32
  /// at once, and its models and checkpoints still do.
  bool exact_cells = false;
  std::size_t unnamed_columns = 0;         ///< All of a table's, if it had no header.
  std::vector<std::string> padded_labels;  ///< The labels that are spelt with leading zeros, such as 007.

  ImageEncoding image;
  TextEncoding text;

  bool operator==(const Encoding&) const = default;
};

}  // namespace lockstep

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.hpp"
#include "lockstep/choices.hpp"

namespace lockstep {

class Words;

/// A column's values, each of which has a learnt vector. Row 0 of their table is for all other values, and for gaps.
struct Vocabulary {
  std::size_t vector_width = 0;
  std::size_t size = 0;
  std::uint64_t hash = 0;
  std::shared_ptr<const Words> words;  ///< Ascending. They have a file of their own, and are null until it is read.

  bool operator==(const Vocabulary& other) const { return vector_width == other.vector_width && hash == other.hash; }
};

/// A date becomes its days since 1970, and then a sine and a cosine for each period.
struct DateEncoding {
  DateOrder order = DateOrder::automatic;  ///< If training had no need to know.
  std::vector<double> period_days;

  bool operator==(const DateEncoding&) const = default;
};

/// A named column of a file, and the features that it becomes.
struct InputColumn {
  std::string name;
  std::size_t width = 1;                ///< In features. An embedded column has none.
  std::vector<std::string> categories;  ///< Ascending, for a column of text, which is one-hot. Empty for numbers.
  double fill = 0;                      ///< What a missing number or date becomes.
  bool holds_bytes = false;             ///< Raw bytes, which are scaled like pixels.
  bool is_declared = false;             ///< By --categorical or --embed, so that only an empty cell is missing.
  std::optional<DateEncoding> dates;
  std::optional<Vocabulary> vocabulary;

  /// Whether its features are made from one cell of text, and are not its plain numbers.
  bool is_encoded() const { return !categories.empty() || dates || vocabulary; }
  bool operator==(const InputColumn&) const = default;
};

/// How samples become images.
struct ImageEncoding {
  Shape shape;  ///< Empty unless the model takes images. Their features then have the channels last.

  // For image files, whose shorter side is scaled before the centre is taken.
  double kept_share = 1;  ///< Of that side.
  bool is_bicubic = false;

  /// The bits that 16-bit files really use, such as 12 from many cameras. 0 if training saw no such file.
  std::size_t significant_bits = 0;

  bool is_stretched = false;  ///< Each side is scaled by itself, and nothing is cut off, as a ViT has it.

  bool operator==(const ImageEncoding&) const = default;
};

/// How text becomes samples.
struct TextEncoding {
  std::size_t context = 0;                    ///< The tokens in a sample. 0 unless the model takes text.
  std::string tokenizer;                      ///< "bytes", the hash of a tokenizer.json, or nothing if none is known.
  std::vector<std::int32_t> end_of_text;      ///< The first parts documents, and any ends generation.
  std::optional<std::int32_t> start_of_text;  ///< Only passed on to config.json.
  /// What a chat template takes for the time, as `jinja::Template::render` counts it. A resumed run keeps it, so that
  /// its text stays the same. 0 unless the template asks for the time.
  std::int64_t template_time = 0;

  bool operator==(const TextEncoding&) const = default;
};

/// How a file's columns became features and labels. A reader works it out from the training data. It is saved with
/// the model, and the reader of any other data is given it to apply.
struct Encoding {
  std::vector<InputColumn> columns;  ///< In the order of the features. Empty for a format without names.
  std::string label_column;
  std::vector<std::string> class_names;  ///< If labels are names. A label is then its place here.

  bool sparse = false;
  std::size_t first_index = 0;  ///< Of sparse features, as the file counts them: 0 or 1.

  /// A table's numbers are read as doubles, and among categories as they are spelt. Version 1 rounded them to float32
  /// at once, and its models and checkpoints still do.
  bool exact_cells = false;
  std::size_t unnamed_columns = 0;         ///< All of a table's, if it had no header.
  std::vector<std::string> padded_labels;  ///< The labels that are spelt with leading zeros, such as 007.

  ImageEncoding image;
  TextEncoding text;

  std::vector<std::string> several_labels;  ///< In place of `label_column`.
  bool label_is_declared = false;           ///< As for a column.

  /// Stored in version 3 or earlier, and still read as then: categories keep their case and their ".0", transparency is
  /// dropped, 16 bits keep their upper 8, the end token only parts documents, and tokenizer_config.json is not applied.
  bool is_legacy = false;

  /// The names of a table's label columns.
  std::vector<std::string> label_columns() const {
    return several_labels.empty() ? std::vector{label_column} : several_labels;
  }

  std::size_t embedded_columns() const {
    return std::ranges::count_if(columns, [](const InputColumn& column) { return column.vocabulary.has_value(); });
  }

  bool operator==(const Encoding&) const = default;
};

}  // namespace lockstep

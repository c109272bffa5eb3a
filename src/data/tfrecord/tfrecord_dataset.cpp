#include "data/tfrecord/tfrecord_dataset.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/input_file.hpp"
#include "core/text.hpp"
#include "data/tfrecord/rows.hpp"

namespace lockstep {
namespace {

/// The layout of the first shard that has rows, with all shards' label names, ascending.
ExampleLayout agree_on_layout(const DataSource& source, ExampleLayout own) {
  own.kept_cells.clear();
  std::optional<ExampleLayout> agreed;
  std::set<std::string> names;
  for (int shard = 0; const std::string& bytes : source.group->across_shards(to_bytes(own))) {
    const ExampleLayout theirs = layout_from_bytes(bytes);
    if (theirs.rows > 0 && !agreed) agreed = theirs;
    if (theirs.rows > 0 && (theirs.columns != agreed->columns || theirs.label_width != agreed->label_width ||
                            theirs.label_names.empty() != agreed->label_names.empty())) {
      refuse("the examples in the shard of rank {} have other features, or other lengths, than those before it", shard);
    }
    names.insert(theirs.label_names.begin(), theirs.label_names.end());
    ++shard;
  }
  if (!agreed) source.refuse_empty("records");
  agreed->label_names.assign(names.begin(), names.end());
  return *agreed;
}

class ExampleDataset final : public Dataset {
 public:
  ExampleDataset(const DataSource& source, Buffer parsed)
      : layout_(layout_of(parsed)),
        row_bytes_(layout_.row_bytes()),
        kept_columns_(source.kept_columns.size()),
        bytes_(std::move(parsed)) {
    const ExampleLayout agreed = agree_on_layout(source, layout_);
    schema_ = {.name = source.data,
               .labels_name = source.data,
               .storage = "TFRecord",
               .label_columns = agreed.label_width,
               .holds_pixels = std::ranges::all_of(agreed.columns, &InputColumn::holds_bytes),
               .encoding{agreed.columns, agreed.label_column, agreed.label_names},
               .group = source.group};
    for (const InputColumn& column : agreed.columns) schema_.features += column.width;
    if (source.encoding != nullptr && !source.encoding->columns.empty() && !source.has_new_labels)
      adopt_classes(source);
    const std::vector<std::string>& classes = schema_.encoding.class_names;
    for (const std::string& name : layout_.label_names) {
      const auto found = std::ranges::lower_bound(classes, name);
      if (found == classes.end() || *found != name) {
        refuse("{} has the label '{}', and the model's classes are {}", source.data, name,
               classes.empty() ? "numbers" : format_list(classes, 20));
      }
      class_numbers_.push_back(static_cast<double>(found - classes.begin()));
    }
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return layout_.rows; }

  void gather(std::span<const RowId> ids, std::span<float> features) const override {
    // Beside other features, bytes are scaled here, since `--normalize` treats a whole row alike.
    const float divisor = schema_.holds_pixels ? 1 : 255;
    float* value = features.data();
    for (const RowId id : ids) {
      const std::byte* stored = row(id) + layout_.label_width * sizeof(double);
      for (const InputColumn& column : layout_.columns) {
        if (column.holds_bytes) {
          for (std::size_t i = 0; i < column.width; ++i) value[i] = static_cast<float>(stored[i]) / divisor;
        } else {
          std::memcpy(value, stored, column.width * sizeof(float));
        }
        value += column.width;
        stored += column.width * (column.holds_bytes ? 1 : sizeof(float));
      }
    }
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      std::memcpy(&labels[i * layout_.label_width], row(ids[i]), layout_.label_width * sizeof(double));
      if (!class_numbers_.empty()) labels[i] = class_numbers_[static_cast<std::size_t>(labels[i])];
    }
  }

  std::string kept_text(RowId id, std::size_t column) const override {
    return layout_.kept_cells[id * kept_columns_ + column];
  }

  std::uint64_t content_hash(Monitor& monitor) const override { return bytes_.hash(0, monitor); }

 private:
  const std::byte* row(RowId id) const { return bytes_.view().data() + id * row_bytes_; }

  void adopt_classes(const DataSource& source) {
    if (source.needs_labels && schema_.encoding.class_names.empty() && !source.encoding->class_names.empty()) {
      refuse("{} has numbers for labels, and the model's classes are {}", source.data,
             format_list(source.encoding->class_names, 20));
    }
    schema_.encoding.class_names = source.encoding->class_names;
  }

  ExampleLayout layout_;
  std::size_t row_bytes_;
  std::size_t kept_columns_;
  StoredBytes bytes_;
  Schema schema_;
  std::vector<double> class_numbers_;  ///< Of the layout's label names.
};

}  // namespace

std::unique_ptr<Dataset> open_tfrecords(const DataSource& source, std::span<const std::string> files,
                                        MemoryBudget& memory, Monitor& monitor) {
  if (source.encoding != nullptr && std::ranges::any_of(source.encoding->columns, &InputColumn::is_encoded)) {
    refuse("the model has columns of text, which {} cannot supply; give it a CSV file", source.data);
  }
  return std::make_unique<ExampleDataset>(
      source, source.group->parse_once([&] { return parse_examples(source, files, memory, monitor); }));
}

}  // namespace lockstep

#include "data/array_dataset.hpp"

#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/idx.hpp"
#include "data/npy.hpp"

namespace lockstep {
namespace {

class ArrayDataset final : public Dataset {
 public:
  ArrayDataset(Schema schema, Array features, std::optional<Array> labels)
      : schema_(std::move(schema)), features_(std::move(features)), labels_(std::move(labels)) {}

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return features_.rows(); }

  void gather(std::span<const RowId> ids, std::span<float> features) const override { features_.gather(ids, features); }

  void gather_doubles(std::span<const RowId> ids, std::span<double> features) const override {
    features_.gather(ids, features);
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    if (labels_) labels_->gather(ids, labels);
  }

  std::uint64_t content_hash(Monitor& monitor) const override {
    const std::uint64_t hash = features_.hash(0, monitor);
    return labels_ ? labels_->hash(hash, monitor) : hash;
  }

 private:
  Schema schema_;
  Array features_;
  std::optional<Array> labels_;
};

ArrayLayout read_layout(InputFile& file, bool holds_labels) {
  if (is_idx(file)) return read_idx_header(file);
  if (is_npy(file)) return read_npy_header(file);
  if (file.peek(1).empty()) refuse("{} is empty", file.name());
  if (file.peek(4) == "PK\3\4") {
    refuse("{} is a zip archive, such as .npz or .xlsx; unzip it, or save its table as CSV", file.name());
  }
  if (file.peek(4) == "PAR1") refuse("{} is Parquet, which its name does not say; add --format parquet", file.name());
  if (holds_labels) refuse("{} is neither a .npy file nor an IDX file; save the labels with numpy.save", file.name());
  refuse(
      "{} is neither a .npy file nor an IDX file, and its name gives no other format; add --format csv, tsv, parquet, "
      "libsvm or "
      "tfrecord",
      file.name());
}

Array read_array(InputFile& file, bool holds_labels, MemoryBudget& memory) {
  ArrayLayout layout = read_layout(file, holds_labels);
  StoredBytes bytes = file.read_rest(layout.checked_bytes(file.name()), memory);
  return {std::move(layout), std::move(bytes)};
}

// An array is (N, H, W) or (N, C, H, W), unless its last axis is short enough for channels and its second is not.
void describe_rows(const Array& features, Schema& schema) {
  constexpr std::size_t kMaxChannelsLast = 4;
  const std::vector<std::uint64_t>& sizes = features.layout().shape;
  schema.features = features.columns();
  if (sizes.size() == 3) schema.stored_shape = {1, sizes[1], sizes[2]};
  if (sizes.size() != 4) return;
  schema.has_channels_last = sizes[3] <= kMaxChannelsLast && sizes[1] > sizes[3];
  schema.stored_shape =
      schema.has_channels_last ? Shape{sizes[3], sizes[1], sizes[2]} : Shape{sizes[1], sizes[2], sizes[3]};
}

}  // namespace

std::unique_ptr<Dataset> make_array_dataset(Schema schema, Array features, Array labels) {
  if (features.rows() != labels.rows()) {
    refuse("{} has {}, but {} has {}; each sample needs one row of labels", schema.name,
           format_count(features.rows(), "row"), schema.labels_name, format_count(labels.rows()));
  }
  describe_rows(features, schema);
  schema.label_columns = labels.columns();
  schema.label_axes.assign(labels.layout().shape.begin() + 1, labels.layout().shape.end());
  return std::make_unique<ArrayDataset>(std::move(schema), std::move(features), std::move(labels));
}

std::unique_ptr<Dataset> open_array_files(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  InputFile file(source.data, monitor);
  const bool idx = is_idx(file);
  Array features = read_array(file, /*holds_labels=*/false, memory);
  if (features.rows() == 0 && !source.group->is_sharded()) refuse("{} has no rows", source.data);

  const ElementType type = features.layout().type;
  const char* const unmapped = file.compressed() ? "gzip" : "in memory";
  Schema schema{.name = source.data,
                .labels_name = source.labels,
                .storage = fmt::format("{}, {}", features.describe_row(), features.mapped() ? "mapped" : unmapped),
                .holds_pixels = idx && type == ElementType::uint8,
                .holds_bytes = type == ElementType::uint8,
                .holds_doubles = size_of(type) >= sizeof(float) && type != ElementType::float32,
                .group = source.group};
  if (!source.needs_labels) {
    describe_rows(features, schema);
    schema.label_columns = 0;
    return std::make_unique<ArrayDataset>(std::move(schema), std::move(features), std::nullopt);
  }
  if (source.labels.empty()) refuse("{} holds no labels; name their file with {}", source.data, source.labels_option);
  InputFile labels_file(source.labels, monitor);
  return make_array_dataset(std::move(schema), std::move(features),
                            read_array(labels_file, /*holds_labels=*/true, memory));
}

}  // namespace lockstep

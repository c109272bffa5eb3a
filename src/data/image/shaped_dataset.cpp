#include "data/image/shaped_dataset.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

class ShapedDataset final : public Dataset {
 public:
  /// `stored` is the shape of the rows, and `image` has that of the result.
  ShapedDataset(std::unique_ptr<Dataset> rows, Shape stored, bool has_channels_last, const ImageEncoding& image,
                bool is_legacy)
      : rows_(std::move(rows)),
        stored_(stored),
        is_in_order_(stored.channels == image.shape.channels && (has_channels_last || stored.channels == 1)),
        schema_(rows_->schema()) {
    schema_.encoding.image = image;
    schema_.encoding.is_legacy = is_legacy;
    schema_.features = image.shape.size();
    schema_.holds_pixels = schema_.holds_pixels || schema_.holds_bytes;
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return rows_->rows(); }

  void gather(std::span<const RowId> ids, std::span<float> features) const override {
    if (is_in_order_) return rows_->gather(ids, features);
    const std::size_t channels = schema_.encoding.image.shape.channels;
    thread_local std::vector<float> planes;
    planes.resize(stored_.size());
    for (float* image = features.data(); const RowId& id : ids) {
      rows_->gather({&id, 1}, planes);
      for (std::size_t channel = 0; channel < channels; ++channel) {
        const float* const plane = &planes[channel % stored_.channels * stored_.pixels()];
        for (std::size_t pixel = 0; pixel < stored_.pixels(); ++pixel) image[pixel * channels + channel] = plane[pixel];
      }
      image += schema_.features;
    }
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    rows_->gather_labels(ids, labels);
  }
  std::string kept_text(RowId id, std::size_t column) const override { return rows_->kept_text(id, column); }
  RowId row_in_source(RowId id) const override { return rows_->row_in_source(id); }
  std::uint64_t content_hash(Monitor& monitor) const override { return rows_->content_hash(monitor); }

  std::vector<std::string> fit_encoding(std::span<const RowId> ids, Monitor& monitor) override {
    std::vector<std::string> notes = rows_->fit_encoding(ids, monitor);
    schema_.encoding.columns = rows_->schema().encoding.columns;
    return notes;
  }

  void adopt_encoding(const Encoding& encoding, Monitor& monitor) override {
    rows_->adopt_encoding(encoding, monitor);
    schema_.encoding.columns = rows_->schema().encoding.columns;
  }

 private:
  std::unique_ptr<Dataset> rows_;
  Shape stored_;
  bool is_in_order_;
  Schema schema_;
};

Shape shape_for_model(Shape stored, const DataSource& source) {
  const Shape model = source.encoding == nullptr ? Shape() : source.encoding->image.shape;
  if (!model.is_image()) return stored;
  const Shape shape{stored.channels == 1 ? model.channels : stored.channels, stored.height, stored.width};
  if (shape == model || (source.takes_any_size && shape.channels == model.channels)) return shape;
  refuse("{} has images of {}, but the model takes {}", source.data, stored.text(), model.text());
}

}  // namespace

Shape wanted_shape(const DataSource& source) {
  if (!source.read.input_shape.empty()) return parse_image_shape(source.read.input_shape, "--input-shape");
  return source.encoding == nullptr ? Shape() : source.encoding->image.shape;
}

std::unique_ptr<Dataset> with_image_shape(std::unique_ptr<Dataset> data, const DataSource& source) {
  const Schema& schema = data->schema();
  const bool uses_own_shape = source.wants_images && source.read.input_shape.empty() && schema.stored_shape.is_image();
  const Shape stored = uses_own_shape ? schema.stored_shape : wanted_shape(source);
  if (const auto size = source.read.image_size; size && (stored.height != size || stored.width != size))
    refuse("--image-size scales image files, and {} holds arrays or rows; leave it out", schema.name);
  if (!stored.is_image()) return data;
  if (schema.encoding.sparse || std::ranges::any_of(schema.encoding.columns, &InputColumn::is_encoded))
    refuse("{} is sparse or has columns of text, so its rows are no images", schema.name);
  if (stored.size() != schema.features) {
    refuse("{} has {} in a row, and an image of {} has {}; see --input-shape", schema.name,
           format_count(schema.features, "value"), stored.text(), format_count(stored.size()));
  }
  ImageEncoding image = source.encoding == nullptr ? ImageEncoding() : source.encoding->image;
  image.shape = shape_for_model(stored, source);
  const bool has_channels_last = stored == schema.stored_shape && schema.has_channels_last;
  if (has_channels_last && stored.channels > 1 && source.encoding != nullptr &&
      !source.encoding->image.shape.is_image())
    refuse(
        "the model was trained on flat rows, and as images those of {} would reach it in another order; leave out "
        "--input-shape and --augment",
        schema.name);
  return std::make_unique<ShapedDataset>(std::move(data), stored, has_channels_last, image, source.is_legacy());
}

}  // namespace lockstep

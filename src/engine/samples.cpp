#include "engine/samples.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/classes.hpp"
#include "data/text/text_dataset.hpp"

namespace lockstep {
namespace {

std::span<float> as_floats(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace

Samples::Samples(std::unique_ptr<Dataset> data, const ModelDescription& model, MemoryBudget& memory, Monitor& monitor,
                 Labels labels)
    : data_(std::move(data)),
      normalization_(model.normalization.for_data(data_->schema())),
      target_columns_(model.takes_text() ? 0 : model.task.target_columns()),
      has_classes_(model.task.loss == Loss::ce),
      sparse_(model.encoding.sparse && data_->schema().encoding.sparse) {
  const Schema& schema = data_->schema();
  if (schema.features != model.features) {
    refuse("{} has {} in a row, but the model takes {}", schema.name, format_count(schema.features, "feature"),
           format_count(model.features));
  }
  if (schema.encoding.embedded_columns() != model.encoding.embedded_columns())
    refuse("the model embeds columns of a table, which {} does not have", schema.name);
  if (labels == Labels::used && !model.takes_text()) {
    targets_ = encode_targets(*data_, model.task, memory, monitor);
  } else {
    memory.reserve(static_cast<double>(data_->rows()) * static_cast<double>(target_columns_ * sizeof(float)),
                   "the rows of " + schema.name);
    targets_.resize(data_->rows() * target_columns_);
  }
}

std::vector<std::uint64_t> Samples::class_counts(const Task& task) const {
  if (task.class_count() == 0 || target_columns_ == 0) return {};
  return lockstep::class_counts(targets_, task.class_count(), *data_->schema().group);
}

Range Samples::own_rows(int rank, int ranks) const {
  const Range all{0, data_->rows()};
  return data_->schema().group->is_sharded() ? all : part_of(all, rank, ranks);
}

void Samples::gather_inputs(std::span<const RowId> rows, std::span<float> inputs, const Distortion& distortion) const {
  if (!distortion.augmentation.does_anything()) return normalization_.gather(*data_, rows, inputs);
  data_->gather(rows, inputs);
  const Shape shape = data_->schema().encoding.image.shape;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    apply_move(distortion.move_of(i), shape, inputs.subspan(i * shape.size(), shape.size()));
  }
  normalization_.apply(inputs);
}

void Samples::gather_sparse_inputs(std::span<const RowId> rows, SparseRows& inputs) const {
  data_->gather_sparse(rows, inputs);
  if (normalization_.kind == Normalize::none) return;
  for (SparseEntry& entry : inputs.entries) normalization_.apply({&entry.value, 1});  // It can only be a scaling.
}

void Samples::gather_targets(std::span<const RowId> rows, std::span<std::byte> targets) const {
  if (has_classes_) {
    std::ranges::transform(rows, reinterpret_cast<std::int32_t*>(targets.data()),
                           [&](RowId row) { return static_cast<std::int32_t>(targets_[row]); });
    return;
  }
  for (std::size_t column = 0; column < target_columns_; ++column) {
    for (std::size_t i = 0; i < rows.size(); ++i)
      as_floats(targets)[i * target_columns_ + column] = targets_of(rows[i])[column];
  }
}

op::Targets Samples::as_targets(const void* gathered) const {
  if (has_classes_) return {.classes = static_cast<const std::int32_t*>(gathered)};
  return {.values = static_cast<const float*>(gathered)};
}

Feeder::Feeder(const Samples& samples, Range reused, Backend& backend, std::size_t most_rows, MemoryBudget& memory)
    : samples_(samples), reused_(reused), most_rows_(most_rows), backend_(backend) {
  const std::size_t features = samples.is_sparse() ? 0 : samples.data().schema().features;
  const std::size_t targets = samples.data().text() != nullptr ? features : samples.target_columns();
  const std::size_t row_bytes = (features + targets) * sizeof(float);
  memory.reserve(static_cast<double>(most_rows) * static_cast<double>(row_bytes),
                 fmt::format("a batch of {}", format_count(most_rows, "row")));
  inputs_ = backend.allocate(most_rows * features * sizeof(float));
  targets_ = backend.allocate(most_rows * targets * sizeof(float));
  embedded_.resize(most_rows * samples.data().schema().encoding.embedded_columns());
}

LoadedRows Feeder::load_tokens(std::span<const RowId> rows, std::size_t shift) {
  const TextDataset& text = *samples_.data().text();
  const std::size_t count = rows.size() * text.schema().features;
  const auto upload = [&](const Buffer& buffer, TextDataset::Part part) {
    const auto gather = [&](std::span<std::byte> bytes) {
      text.gather_tokens(rows, shift, part, {reinterpret_cast<TokenId*>(bytes.data()), count});
    };
    backend_.upload(std::as_writable_bytes(buffer.as<TokenId>().first(count)), std::cref(gather));
    return buffer.as<TokenId>().data();
  };
  return {{nullptr, rows.size(), text.schema().features},
          nullptr,
          {upload(targets_, TextDataset::Part::targets)},
          upload(inputs_, TextDataset::Part::inputs)};
}

LoadedRows Feeder::load(std::span<const RowId> rows, const Distortion& distortion) {
  if (samples_.data().text() != nullptr) return load_tokens(rows, distortion.text_shift);
  const Matrix inputs{inputs_.floats().data(), rows.size(), samples_.data().schema().features};
  const Matrix targets{targets_.floats().data(), rows.size(), samples_.target_columns()};
  // Not before now, so that the data takes only the memory that the model and the optimizer have left.
  if (std::exchange(first_load_, false)) {
    if (!samples_.data().schema().is_streamed && !distortion.augmentation.does_anything()) {
      resident_ = ResidentSamples::make(samples_, reused_, backend_, most_rows_);
    }
    if (!resident_) byte_images_ = ByteImages::make(samples_, backend_, most_rows_);
  }
  if (resident_) {
    resident_->gather(rows, inputs, targets);
    return {inputs, nullptr, samples_.as_targets(targets.data)};
  }
  // The large upload comes first, so that the small ones travel together.
  if (samples_.is_sparse()) {
    samples_.gather_sparse_inputs(rows, sparse_inputs_);
  } else if (byte_images_) {
    byte_images_->load(rows, distortion, inputs);
  } else {
    const auto gather = [&](std::span<std::byte> bytes) { samples_.gather_inputs(rows, as_floats(bytes), distortion); };
    backend_.upload(std::as_writable_bytes(inputs.values()), std::cref(gather));  // A copy would be on the heap.
  }
  backend_.upload(std::as_writable_bytes(targets.values()),
                  [&](std::span<std::byte> bytes) { samples_.gather_targets(rows, bytes); });
  if (samples_.is_sparse())
    return {{nullptr, inputs.rows, inputs.columns}, &sparse_inputs_, samples_.as_targets(targets.data)};
  if (!embedded_.empty()) samples_.data().gather_embedded(rows, embedded_);
  return {inputs, nullptr, samples_.as_targets(targets.data), nullptr, embedded_.data()};
}

}  // namespace lockstep

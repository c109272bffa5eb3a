#include "engine/feeder.hpp"

#include <utility>

#include "core/error.hpp"
#include "data/text/text_dataset.hpp"

namespace lockstep {

Feeder::Feeder(const Samples& samples, Range reused, Backend& backend, std::size_t max_rows, MemoryBudget& memory)
    : samples_(samples), reused_(reused), max_rows_(max_rows), backend_(backend) {
  const std::size_t features = samples.is_sparse() ? 0 : samples.data().schema().features;
  const std::size_t targets = samples.data().text() != nullptr ? features : samples.target_columns();
  const std::size_t row_bytes = (features + targets) * sizeof(float);
  memory.reserve(static_cast<double>(max_rows) * static_cast<double>(row_bytes),
                 fmt::format("a batch of {}", format_count(max_rows, "row")));
  inputs_ = backend.allocate(max_rows * features * sizeof(float));
  targets_ = backend.allocate(max_rows * targets * sizeof(float));
  embedded_.resize(max_rows * samples.data().schema().encoding.embedded_columns());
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

LoadedRows Feeder::load(std::span<const RowId> rows, const BatchAugmentation& batch_augmentation) {
  if (samples_.data().text() != nullptr) return load_tokens(rows, batch_augmentation.text_shift);
  const Matrix inputs{inputs_.floats().data(), rows.size(), samples_.data().schema().features};
  const Matrix targets{targets_.floats().data(), rows.size(), samples_.target_columns()};
  // Not before now, so that the data takes only the memory that the model and the optimizer have left.
  if (std::exchange(first_load_, false)) {
    if (!samples_.data().schema().is_streamed && !batch_augmentation.augmentation.does_anything()) {
      resident_ = ResidentSamples::make(samples_, reused_, backend_, max_rows_);
    }
    if (!resident_) byte_images_ = ByteImages::make(samples_, backend_, max_rows_);
  }
  if (resident_) {
    resident_->gather(rows, inputs, targets);
    return {inputs, nullptr, samples_.as_targets(targets.data)};
  }
  // The large upload comes first, so that the small ones travel together.
  if (samples_.is_sparse()) {
    samples_.gather_sparse_inputs(rows, sparse_inputs_);
  } else if (byte_images_) {
    byte_images_->load(rows, batch_augmentation, inputs);
  } else {
    const auto gather = [&](std::span<std::byte> bytes) {
      samples_.gather_inputs(rows, as_floats(bytes), batch_augmentation);
    };
    backend_.upload(std::as_writable_bytes(inputs.values()), std::cref(gather));  // std::cref avoids an allocation.
  }
  backend_.upload(std::as_writable_bytes(targets.values()),
                  [&](std::span<std::byte> bytes) { samples_.gather_targets(rows, bytes); });
  if (samples_.is_sparse())
    return {{nullptr, inputs.rows, inputs.columns}, &sparse_inputs_, samples_.as_targets(targets.data)};
  if (!embedded_.empty()) samples_.data().gather_embedded(rows, embedded_);
  return {inputs, nullptr, samples_.as_targets(targets.data), nullptr, embedded_.data()};
}

}  // namespace lockstep

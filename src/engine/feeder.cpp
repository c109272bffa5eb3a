#include "engine/feeder.hpp"

#include <functional>
#include <utility>

#include "core/error.hpp"

namespace lockstep {

Feeder::Feeder(const Network& network, const Samples& samples, Range reused, Backend& backend, std::size_t max_rows,
               MemoryBudget& memory)
    : inputs_(network.inputs()), samples_(samples), reused_(reused), max_rows_(max_rows), backend_(backend) {
  for (const Input& input : inputs_) {
    // A model of sparse rows can evaluate dense ones too.
    const bool is_sparse = input.type == InputType::sparse_rows && samples.is_sparse();
    const std::size_t row_bytes = is_sparse ? 0 : input.shape.size() * sizeof(float);
    memory.reserve(static_cast<double>(max_rows) * static_cast<double>(row_bytes),
                   fmt::format("a batch of {}", format_count(max_rows, "row")));
    const Buffer& buffer = buffers_.emplace_back(backend.allocate(max_rows * row_bytes));
    InputBatch::Values& values = batch_.inputs.emplace_back();
    if (is_sparse) {
      values.sparse_rows = &sparse_features_;
    } else if (input.type == InputType::ids) {
      values.ids = buffer.as<std::int32_t>().data();
    } else {
      values.floats = buffer.floats().data();
    }
  }
}

const InputBatch& Feeder::load(std::span<const RowId> rows, const BatchAugmentation& batch_augmentation) {
  // Not before now, so that the data takes only the memory that the model and the optimizer have left.
  if (std::exchange(first_load_, false)) {
    if (samples_.never_vary(batch_augmentation))
      resident_ = ResidentSamples::make(inputs_, samples_, reused_, backend_, max_rows_);
    if (!resident_) byte_images_ = ByteImages::make(samples_, backend_, max_rows_);
  }
  batch_.rows = rows.size();
  if (resident_) resident_->choose(rows);
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const Input& input = inputs_[index];
    const Matrix values{buffers_[index].floats().data(), rows.size(), input.shape.size()};
    if (resident_) {
      resident_->gather(index, values);
    } else if (batch_.inputs[index].sparse_rows != nullptr) {
      samples_.gather_sparse_features(rows, sparse_features_);
    } else if (byte_images_ && input.name == kFeaturesInput) {
      byte_images_->load(rows, batch_augmentation, values);
    } else {
      const auto fill = [&](std::span<std::byte> bytes) { samples_.fill(input, rows, bytes, batch_augmentation); };
      backend_.upload(std::as_writable_bytes(values.values()), std::cref(fill));  // std::cref avoids an allocation.
    }
  }
  return batch_;
}

}  // namespace lockstep

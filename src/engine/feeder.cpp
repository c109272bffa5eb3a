#include "engine/feeder.hpp"

#include <functional>
#include <utility>

#include "core/error.hpp"
#include "engine/byte_images.hpp"
#include "engine/packing_feeder.hpp"
#include "engine/resident_samples.hpp"

namespace lockstep {

namespace {

/// For samples of one shape, each of which is a row of the batch.
class SampleFeeder final : public Feeder {
 public:
  SampleFeeder(const Network& network, const Samples& samples, const FeederLimits& limits, Backend& backend,
               MemoryBudget& memory);

  std::size_t max_rows() const override { return max_rows_; }
  std::size_t max_losses() const override { return limits_.samples * samples_.max_losses(); }
  std::span<const MicroBatch> cut(std::span<const RowId> rows) override;
  const InputBatch& load(const MicroBatch& micro_batch, const BatchAugmentation& batch_augmentation) override;

 private:
  std::span<const Input> inputs_;
  std::size_t tokens_per_sample_;
  const Samples& samples_;
  FeederLimits limits_;
  std::size_t max_rows_ = limits_.groups.max_samples_in(limits_.groups_at_once, limits_.samples);
  Backend& backend_;
  std::span<const RowId> rows_;
  std::vector<MicroBatch> micro_batches_;
  std::vector<Buffer> buffers_;  ///< For each input.
  SparseRows sparse_features_;
  InputBatch batch_;
  bool first_load_ = true;
  std::unique_ptr<ResidentSamples> resident_;  ///< Null if the rows come from the host.
  std::unique_ptr<ByteImages> byte_images_;    ///< Null if the features come as floats.
};

SampleFeeder::SampleFeeder(const Network& network, const Samples& samples, const FeederLimits& limits, Backend& backend,
                           MemoryBudget& memory)
    : inputs_(network.inputs()),
      tokens_per_sample_(network.tokens_per_sample()),
      samples_(samples),
      limits_(limits),
      backend_(backend) {
  for (const Input& input : inputs_) {
    // A model of sparse rows can evaluate dense ones too.
    const bool is_sparse = input.type == InputType::sparse_rows && samples.is_sparse();
    const std::size_t row_bytes = is_sparse ? 0 : input.shape.size() * sizeof(float);
    memory.reserve(static_cast<double>(max_rows_) * static_cast<double>(row_bytes),
                   fmt::format("a batch of {}", format_count(max_rows_, "row")));
    const Buffer& buffer = buffers_.emplace_back(backend.allocate(max_rows_ * row_bytes));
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

std::span<const MicroBatch> SampleFeeder::cut(std::span<const RowId> rows) {
  rows_ = rows;
  micro_batches_.clear();
  const std::size_t losses = samples_.max_losses();
  for_each_run(std::max<std::size_t>(limits_.groups.count(rows.size()), 1), limits_.groups_at_once, [&](Range groups) {
    const Range own = limits_.groups.samples_in(groups, rows.size());
    micro_batches_.push_back({own, {own.begin * losses, own.end * losses}, own.size() * tokens_per_sample_});
  });
  return micro_batches_;
}

const InputBatch& SampleFeeder::load(const MicroBatch& micro_batch, const BatchAugmentation& batch_augmentation) {
  const std::span<const RowId> rows = slice(rows_, micro_batch.samples);
  if (std::exchange(first_load_, false)) {
    if (samples_.never_vary(batch_augmentation))
      resident_ = ResidentSamples::make(inputs_, samples_, limits_.reused, backend_, max_rows_);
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

}  // namespace

std::unique_ptr<Feeder> make_feeder(const Network& network, const Samples& samples, const FeederLimits& limits,
                                    Backend& backend, MemoryBudget& memory) {
  if (network.is_packed()) return make_packing_feeder(network, samples, limits, backend, memory);
  return std::make_unique<SampleFeeder>(network, samples, limits, backend, memory);
}

}  // namespace lockstep

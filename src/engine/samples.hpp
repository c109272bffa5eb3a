#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "checkpoint/model_file.hpp"
#include "core/sparse_rows.hpp"
#include "data/dataset.hpp"
#include "data/image/augmentation.hpp"

namespace lockstep {

inline std::span<float> as_floats(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}

/// How a run of a batch's samples is varied.
struct BatchAugmentation {
  Augmentation augmentation;
  RandomKey key;                ///< Of the step.
  std::size_t first_place = 0;  ///< In the batch.
  std::size_t text_shift = 0;   ///< Of the epoch.

  ImageMove move_of(std::size_t sample) const { return augmentation.draw(key.fork(first_place + sample)); }
};

/// A data set as one model sees it: normalised features, and labels as targets.
class Samples {
 public:
  enum class Labels { used, unused };

  /// Refuses data that does not fit the model. Labels that are unused leave targets of 0.
  Samples(std::unique_ptr<Dataset> data, const ModelDescription& model, MemoryBudget& memory, Monitor& monitor,
          Labels labels = Labels::used);

  const Dataset& data() const { return *data_; }
  const Normalization& normalization() const { return normalization_; }
  /// Over all shards.
  std::uint64_t total_rows() const { return total_rows_; }
  /// This rank's part when each row is visited once: its whole shard, or else an equal run of the rows.
  Range own_rows(int rank, int ranks) const;

  /// Whether the rows reach the model in sparse form.
  bool is_sparse() const { return sparse_; }

  /// 0 for text, whose targets are its own next tokens.
  std::size_t target_columns() const { return target_columns_; }
  std::span<const float> targets_of(RowId row) const {
    return {targets_.data() + row * target_columns_, target_columns_};
  }

  /// The rows of each of the task's classes, over all shards. All ranks call it together.
  std::vector<std::uint64_t> class_counts(const Task& task) const;

  void gather_inputs(std::span<const RowId> rows, std::span<float> inputs,
                     const BatchAugmentation& batch_augmentation = {}) const;
  void gather_sparse_inputs(std::span<const RowId> rows, SparseRows& inputs) const;
  /// Four bytes for each: a class as an integer under ce, and otherwise floats.
  void gather_targets(std::span<const RowId> rows, std::span<std::byte> targets) const;
  op::Targets as_targets(const void* gathered) const;

 private:
  std::unique_ptr<Dataset> data_;
  Normalization normalization_;
  std::size_t target_columns_;
  bool has_classes_;
  bool sparse_;
  std::vector<float> targets_;
  std::uint64_t total_rows_ = lockstep::total_rows(*data_);
};

}  // namespace lockstep

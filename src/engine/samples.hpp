#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/sparse_rows.hpp"
#include "data/dataset.hpp"
#include "data/image/augmentation.hpp"
#include "engine/model.hpp"

namespace lockstep {

/// How a run of a batch's samples is varied.
struct BatchAugmentation {
  Augmentation augmentation;
  RandomKey key;                ///< Of the step.
  std::size_t first_place = 0;  ///< In the batch.
  std::size_t text_shift = 0;   ///< Of the epoch.
  std::size_t shard = 0;        ///< Of the data, that the rows are from.

  ImageMove move_of(std::size_t sample) const { return augmentation.draw(key.fork(first_place + sample)); }
};

/// A data set as one model sees it: it has the values of each input of the network.
class Samples {
 public:
  enum class Labels { used, unused };

  /// Refuses data that does not fit the model. Labels that are unused leave targets of 0.
  Samples(std::unique_ptr<Dataset> data, const Model& model, Labels labels = Labels::used);

  const Dataset& data() const { return *data_; }
  const Normalization& normalization() const { return normalization_; }
  /// The rows of all shards together.
  std::uint64_t total_rows() const { return total_rows_; }
  /// For a language model, over all shards. All ranks call it together.
  std::uint64_t total_tokens() const;
  /// This rank's part when each row is visited once: its whole shard, or else a run with an equal share of the work.
  Range own_rows(int rank, int ranks) const;

  bool are_conversations() const { return data_->schema().holds_conversations; }
  /// 1, or the number of its pixels or trained tokens.
  std::size_t losses_of(RowId row) const {
    return are_conversations() ? count_trained(data_->conversation(row).tokens()) : max_losses_;
  }
  std::size_t max_losses() const { return max_losses_; }
  /// Of those, how many have no label. They are 0, and do not count in the mean.
  std::size_t ignored_losses(std::span<const RowId> rows) const;

  /// Of this rank's conversations.
  struct Lengths {
    std::size_t longest_sequence = 0;
    std::uint64_t tokens = 0;
    std::uint64_t trained_tokens = 0;
    double squares = 0;  ///< Of the sequences' lengths, summed, which is how attention's work grows.
  };
  const Lengths& lengths() const { return lengths_; }

  /// Whether the rows reach the model in sparse form.
  bool is_sparse() const { return sparse_; }

  /// 0 for a model that takes no labels.
  std::size_t target_columns() const { return target_columns_; }
  std::span<const float> targets_of(RowId row) const {
    return {targets_.data() + row * target_columns_, target_columns_};
  }

  /// The rows of each of the task's classes, over all shards. All ranks call it together.
  std::vector<std::uint64_t> class_counts(const Task& task) const;

  /// Weighs each class by its rarity. All ranks call it together.
  void balance_classes(const Task& task);

  /// Whether a row has the same values whenever it is loaded, so that a device can keep them.
  bool never_vary(const BatchAugmentation& batch_augmentation) const;

  /// Writes the values of an input for `rows`, as floats or ids.
  void fill(const Input& input, std::span<const RowId> rows, std::span<std::byte> values,
            const BatchAugmentation& batch_augmentation = {}) const;
  void gather_features(std::span<const RowId> rows, std::span<float> features,
                       const BatchAugmentation& batch_augmentation = {}) const;
  void gather_sparse_features(std::span<const RowId> rows, SparseRows& features) const;

 private:
  void measure_conversations(Monitor& monitor);

  std::unique_ptr<Dataset> data_;
  Normalization normalization_;
  std::size_t target_columns_;
  bool sparse_;
  std::size_t max_losses_;
  Lengths lengths_;
  std::vector<float> targets_;
  bool ignores_labels_ = false;
  std::vector<float> class_weights_;  ///< Empty if all classes weigh the same.
  std::uint64_t total_rows_ = lockstep::total_rows(*data_);
};

}  // namespace lockstep

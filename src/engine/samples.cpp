#include "engine/samples.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/classes.hpp"

namespace lockstep {

Samples::Samples(std::unique_ptr<Dataset> data, const Model& model, Labels labels)
    : data_(std::move(data)),
      normalization_(model.description().normalization.for_data(data_->schema())),
      target_columns_(model.network().has_input(kLabelsInput) ? model.description().task.target_columns() : 0),
      sparse_(model.network().is_sparse() && data_->schema().encoding.sparse),
      max_losses_(model.network().losses_per_sample()) {
  const Schema& schema = data_->schema();
  const ModelDescription& description = model.description();
  MemoryBudget& memory = model.engine().memory();
  if (are_conversations() != model.network().is_packed()) {
    refuse("{} holds {}, unlike the training data; score it afterwards, with lockstep eval", schema.name,
           are_conversations() ? "conversations" : "documents");
  }
  if (are_conversations()) measure_conversations(model.engine().job());
  if (schema.features != description.features) {
    refuse("{} has {} in a row, but the model takes {}", schema.name, format_count(schema.features, "feature"),
           format_count(description.features));
  }
  if (schema.encoding.embedded_columns() != description.encoding.embedded_columns())
    refuse("the model embeds columns of a table, which {} does not have", schema.name);
  if (labels == Labels::used && target_columns_ > 0) {
    targets_ = encode_targets(*data_, description.task, memory, model.engine().job());
    ignores_labels_ =
        description.task.loss == Loss::ce && !model.has_custom_loss() && std::ranges::any_of(targets_, is_ignored);
  } else {
    memory.reserve(static_cast<double>(data_->rows()) * static_cast<double>(target_columns_ * sizeof(float)),
                   "the rows of " + schema.name);
    targets_.resize(data_->rows() * target_columns_);
  }
}

void Samples::measure_conversations(Monitor& monitor) {
  for (RowId row = 0; row < data_->rows(); ++row, monitor.progress()) {
    const ConversationTokens conversation = data_->conversation(row);
    for (std::size_t index = 0; index < conversation.sequences(); ++index) {
      const std::size_t length = conversation.sequence(index).size();
      lengths_.longest_sequence = std::max(lengths_.longest_sequence, length);
      lengths_.tokens += length;
      lengths_.squares += static_cast<double>(length * length);
    }
    const std::size_t losses = losses_of(row);
    lengths_.trained_tokens += losses;
    max_losses_ = std::max(max_losses_, losses);
  }
}

std::size_t Samples::ignored_losses(std::span<const RowId> rows) const {
  std::size_t count = 0;
  for (const RowId row : rows.first(ignores_labels_ ? rows.size() : 0))
    count += std::ranges::count_if(targets_of(row), is_ignored);
  return count;
}

std::vector<std::uint64_t> Samples::class_counts(const Task& task) const {
  if (task.class_count() == 0 || target_columns_ == 0) return {};
  return lockstep::class_counts(targets_, task.class_count(), *data_->schema().group);
}

std::uint64_t Samples::total_tokens() const {
  if (!are_conversations()) return total_rows_ * max_losses_;
  std::uint64_t tokens = 0;
  for (const std::string& own : data_->schema().group->across_shards(std::to_string(lengths_.tokens)))
    tokens += std::stoull(own);
  return tokens;
}

Range Samples::own_rows(int rank, int ranks) const {
  const Range all{0, data_->rows()};
  if (data_->schema().group->is_sharded()) return all;
  if (!are_conversations()) return part_of(all, rank, ranks);
  // A conversation goes to the rank whose share of the tokens holds its middle.
  const Range share = part_of({0, lengths_.tokens}, rank, ranks);
  Range own;
  for (std::uint64_t row = 0, before = 0; row < all.end; ++row) {
    const std::size_t tokens = data_->conversation(row).tokens().size();
    own.begin += before + tokens / 2 < share.begin ? 1 : 0;
    own.end += before + tokens / 2 < share.end ? 1 : 0;
    before += tokens;
  }
  return own;
}

void Samples::balance_classes(const Task& task) {
  if (task.loss != Loss::ce && task.classes.empty()) {
    refuse(
        "--class-weight needs one class for each row, and the labels of {} are values or several to a row; leave it "
        "out",
        data_->schema().name);
  }
  class_weights_ = balanced_weights(class_counts(task));
}

// The windows of a text shift from epoch to epoch.
bool Samples::never_vary(const BatchAugmentation& batch_augmentation) const {
  return !data_->schema().is_streamed && !batch_augmentation.augmentation.does_anything() && data_->text() == nullptr;
}

void Samples::fill(const Input& input, std::span<const RowId> rows, std::span<std::byte> values,
                   const BatchAugmentation& batch_augmentation) const {
  const std::span floats(reinterpret_cast<float*>(values.data()), values.size() / sizeof(float));
  const std::span ids(reinterpret_cast<std::int32_t*>(values.data()), floats.size());
  const auto from_targets = [&](auto next, const auto& convert) {
    for (const RowId row : rows) next = std::ranges::transform(targets_of(row), next, convert).out;
  };
  if (input.name == kFeaturesInput) {
    gather_features(rows, floats, batch_augmentation);
  } else if (input.name == kLabelsInput && input.type == InputType::ids) {
    from_targets(ids.begin(), [](float target) { return static_cast<std::int32_t>(target); });
  } else if (input.name == kLabelsInput) {
    from_targets(floats.begin(), std::identity());
  } else if (input.name == kClassWeightInput) {
    from_targets(floats.begin(), [&](float target) {
      return class_weights_.empty() || is_ignored(target) ? 1 : class_weights_[class_of(target)];
    });
  } else {
    data_->gather_ids({input.name, batch_augmentation.text_shift}, rows, ids);
  }
}

void Samples::gather_features(std::span<const RowId> rows, std::span<float> features,
                              const BatchAugmentation& batch_augmentation) const {
  if (!batch_augmentation.augmentation.does_anything()) return normalization_.gather(*data_, rows, features);
  data_->gather(rows, features);
  const Shape shape = data_->schema().encoding.image.shape;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    apply_move(batch_augmentation.move_of(i), shape, features.subspan(i * shape.size(), shape.size()));
  }
  normalization_.apply(features);
}

void Samples::gather_sparse_features(std::span<const RowId> rows, SparseRows& features) const {
  data_->gather_sparse(rows, features);
  if (normalization_.kind == Normalize::none) return;
  for (SparseEntry& entry : features.entries) normalization_.apply({&entry.value, 1});  // It can only be a scaling.
}

}  // namespace lockstep

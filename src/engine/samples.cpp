#include "engine/samples.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/classes.hpp"

namespace lockstep {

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

void Samples::gather_inputs(std::span<const RowId> rows, std::span<float> inputs,
                            const BatchAugmentation& batch_augmentation) const {
  if (!batch_augmentation.augmentation.does_anything()) return normalization_.gather(*data_, rows, inputs);
  data_->gather(rows, inputs);
  const Shape shape = data_->schema().encoding.image.shape;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    apply_move(batch_augmentation.move_of(i), shape, inputs.subspan(i * shape.size(), shape.size()));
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

}  // namespace lockstep

// Learnt vectors for a table's columns, and their products. Gradients are sparse, so these run on the host.

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "nn/built_in_layers.hpp"
#include "nn/initializers.hpp"
#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

/// Its inputs are the features, and each sample's row in each table.
class ColumnEmbeddings final : public Layer {
 public:
  void forward(const Pass& /*pass*/, const Tensors& tensors) const override {
    const ConstMatrix features = tensors.input();
    const std::int32_t* next = tensors.inputs[1].ids;
    for (std::size_t row = 0; row < features.rows; ++row) {
      for (const ParameterView& table : tensors.parameters) __builtin_prefetch(table.weight.row(*next++));
    }
    next = tensors.inputs[1].ids;
    for (std::size_t row = 0; row < features.rows; ++row) {
      float* output = std::copy_n(features.row(row), features.columns, tensors.output.row(row));
      for (const ParameterView& table : tensors.parameters)
        output = std::copy_n(table.weight.row(*next++), table.weight.columns, output);
    }
  }

  void backward(const Pass& /*pass*/, const Tensors& tensors) const override {
    const ConstMatrix gradient = tensors.output_gradient;
    const std::span<const ParameterView> tables = tensors.parameters;
    std::size_t start = tensors.input().columns;
    for (std::size_t column = 0; column < tables.size(); start += tables[column++].weight.columns) {
      SparseGradient* const sums = tables[column].sparse_gradient;
      if (sums == nullptr) continue;
      sums->make_room(gradient.rows);
      for (std::size_t row = 0; row < gradient.rows; ++row)
        sums->add(tensors.inputs[1].ids[row * tables.size() + column], 1, gradient.row(row) + start);
    }
  }
};

// Far smaller than PyTorch's deviation of 1, which a rare value would never unlearn. Row 0 may never be trained, and
// starts at the others' mean.
Initializer column_values(std::size_t column, std::size_t width) {
  return [=](RandomKey key, std::span<float> values) { normal_values(0.01)(key.fork(column), values.subspan(width)); };
}

/// Where two vectors of one width start in a row.
struct VectorPair {
  std::size_t one;
  std::size_t other;
  std::size_t width;
};

class Interactions final : public Layer {
 public:
  explicit Interactions(std::vector<VectorPair> pairs) : pairs_(std::move(pairs)) {}

  void forward(const Pass& /*pass*/, const Tensors& tensors) const override {
    const ConstMatrix input = tensors.input();
    for (std::size_t row = 0; row < input.rows; ++row) {
      const float* const x = input.row(row);
      float* product = std::copy_n(x, input.columns, tensors.output.row(row));
      for (const VectorPair& pair : pairs_) {
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (std::size_t i = 0; i < pair.width; ++i) sum += x[pair.one + i] * x[pair.other + i];
        *product++ = sum;
      }
    }
  }

  void backward(const Pass& /*pass*/, const Tensors& tensors) const override {
    const ConstMatrix input = tensors.input();
    for (std::size_t row = 0; row < input.rows; ++row) {
      const float* const x = input.row(row);
      float* const gradient = tensors.input_gradient().row(row);
      std::copy_n(tensors.output_gradient.row(row), input.columns, gradient);
      const float* of_product = tensors.output_gradient.row(row) + input.columns;
      for (const auto [one, other, width] : pairs_) {
        const float factor = *of_product++;
        for (std::size_t i = 0; i < width; ++i) gradient[one + i] += factor * x[other + i];
        for (std::size_t i = 0; i < width; ++i) gradient[other + i] += factor * x[one + i];
      }
    }
  }

 private:
  std::vector<VectorPair> pairs_;
};

}  // namespace

Value embed_columns(const Builder& net, std::string_view name, Value features,
                    std::span<const EmbeddedColumn> columns) {
  LayerDraft draft(net, name, format_count(columns.size(), "embedded column"), {features});
  draft.add_input({kColumnsInput, InputType::ids, {columns.size()}});
  std::size_t width = features.shape.size();
  for (std::size_t index = 0; const EmbeddedColumn& column : columns) {
    draft.make_sparse(draft.parameter(column.name + ".weight", {column.rows, column.width}, Role::matrix,
                                      column_values(index++, column.width)),
                      column.width);
    width += column.width;
  }
  return draft.finish(std::make_unique<ColumnEmbeddings>(), {width}, {.skips_frozen_gradients = true});
}

Value interact(const Builder& net, std::string_view name, Value x, std::span<const EmbeddedColumn> columns) {
  LayerDraft draft(net, name, "interact", {x});
  std::vector<std::size_t> starts{draft.graph().inputs.front().shape.size()};
  for (const EmbeddedColumn& column : columns) starts.push_back(starts.back() + column.width);
  std::vector<VectorPair> pairs;
  std::size_t multiply_adds = 0;
  for (std::size_t one = 0; one < columns.size(); ++one) {
    for (std::size_t other = one + 1; other < columns.size(); ++other) {
      if (columns[one].width != columns[other].width) continue;
      pairs.push_back({starts[one], starts[other], columns[one].width});
      multiply_adds += columns[one].width;
    }
  }
  if (pairs.empty()) refuse("interact needs two embedded columns of one width, as with --embed user:16,item:16");
  const Shape output{x.shape.size() + pairs.size()};
  return draft.finish(std::make_unique<Interactions>(std::move(pairs)), output,
                      {.backward_reads_input = true, .multiply_adds = multiply_adds});
}

}  // namespace lockstep

// Learnt vectors for a table's columns, and their products. Gradients are sparse, so these run on the host.

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "nn/builder.hpp"
#include "nn/layers/normal.hpp"

namespace lockstep {
namespace {

class ColumnEmbeddings final : public Layer {
 public:
  struct Table : SparseTensor {
    bool learns = true;
  };

  explicit ColumnEmbeddings(std::vector<Table> tables) : tables_(std::move(tables)) {}

  // Far smaller than PyTorch's deviation of 1, which a rare value would never unlearn. Row 0 may never be trained, and
  // starts at the others' mean.
  void initialize(RandomKey key, std::span<float> weights) const override {
    constexpr double kDeviation = 0.01;
    for (std::size_t column = 0; const Table& table : tables_)
      draw_normal(kDeviation, key.fork(column++), slice(weights, table.range).subspan(table.width));
  }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix input = tensors.input();
    const std::int32_t* next = pass.embedded;
    for (std::size_t row = 0; row < input.rows; ++row) {
      for (const Table& table : tables_) __builtin_prefetch(pass.weights + table.start_of(*next++));
    }
    next = pass.embedded;
    for (std::size_t row = 0; row < input.rows; ++row) {
      float* output = std::copy_n(input.row(row), input.columns, tensors.output.row(row));
      for (const Table& table : tables_)
        output = std::copy_n(pass.weights + table.start_of(*next++), table.width, output);
    }
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix gradient = tensors.output_gradient;
    std::size_t start = tensors.input().columns;
    for (std::size_t column = 0; column < tables_.size(); start += tables_[column++].width) {
      SparseGradient& sums = pass.sparse_gradient(column, gradient.rows);
      for (std::size_t row = 0; tables_[column].learns && row < gradient.rows; ++row)
        sums.add(pass.embedded[row * tables_.size() + column], 1, gradient.row(row) + start);
    }
  }

 private:
  std::vector<Table> tables_;
};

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

Value Builder::embed_columns(std::string_view name, std::span<const EmbeddedColumn> columns) {
  Draft draft(*this, name, format_count(columns.size(), "embedded column"));
  std::vector<ColumnEmbeddings::Table> tables;
  std::size_t features = graph_->input.size();
  for (const EmbeddedColumn& column : columns) {
    const SparseTensor table{draft.parameter(column.name + ".weight", {column.rows, column.width}, Role::matrix),
                             column.width};
    graph_->sparse_tensors.push_back(table);
    tables.push_back({table, is_learnt(graph_->parameters.back().role)});
    features += column.width;
  }
  return draft.finish(std::make_unique<ColumnEmbeddings>(std::move(tables)), {input()}, {features});
}

Value Builder::interact(std::string_view name, Value x, std::span<const EmbeddedColumn> columns) {
  std::vector<std::size_t> starts{graph_->input.size()};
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
  return Draft(*this, name, "interact")
      .finish(std::make_unique<Interactions>(std::move(pairs)), {x}, output,
              {.backward_reads_input = true, .multiply_adds = multiply_adds});
}

}  // namespace lockstep

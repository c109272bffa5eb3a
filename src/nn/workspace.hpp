#pragma once

#include <array>
#include <vector>

#include "backend/backend.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// Hears of a pass as it moves through the stages.
class PassListener {
 public:
  virtual ~PassListener() = default;

  /// The stage's weights are about to be read.
  virtual void before_forward(const Stage& /*stage*/) {}

  /// The gradients of this stage and of all after it are complete. `input_gradient.data` is null at the last call.
  virtual void after_backward(const Stage& /*stage*/, ConstMatrix /*input_gradient*/) {}
};

/// Rows for a network's first layer. If they are sparse, the matrix has only their shape.
struct InputRows : ConstMatrix {
  InputRows(ConstMatrix matrix, const SparseRows* sparse_rows) : ConstMatrix(matrix), sparse(sparse_rows) {}
  InputRows(const float* values, std::size_t row_count, std::size_t features)
      : ConstMatrix{values, row_count, features} {}

  const SparseRows* sparse = nullptr;
};

/// The memory in which a network's passes run, for up to `most_rows` rows at a time.
class Workspace {
 public:
  enum class Use { evaluation, training };

  Workspace(const Network& network, Backend& backend, std::size_t most_rows, Use use, MemoryBudget& memory);

  /// Runs the network and its loss.
  void forward(Pass pass, InputRows input, Loss loss, ConstMatrix targets, PassListener& listener);

  /// Multiplies each row's loss from a training `forward`, and its gradient, by the weight of the row's class.
  void weigh_by_class(const Pass& pass, const float* class_weights, ConstMatrix targets);

  /// Continues the last `forward`, and writes all of `pass.gradients`.
  void backward(Pass pass, PassListener& listener);

  // What the last `forward` left.
  Matrix output_of(std::size_t stage) const;
  Matrix outputs() const { return output_of(outputs_.size() - 1); }
  std::span<float> row_losses() const { return row_losses_.floats().first(input_.rows); }

 private:
  ConstMatrix input_of(std::size_t stage) const { return stage == 0 ? input_ : output_of(stage - 1); }
  Matrix output_gradient_of(std::size_t stage) const;

  std::span<const Stage> stages_;
  CustomParts custom_;
  std::size_t first_learning_stage_ = 0;
  std::vector<Buffer> outputs_;
  std::array<Buffer, 2> output_gradients_;  ///< Stages take turns.
  Buffer row_losses_;
  ConstMatrix input_;
  const SparseRows* sparse_input_ = nullptr;
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "nn/layer.hpp"

namespace lockstep {

/// The matmuls of a language model's head. If there are trainable tokens, its weights are frozen, and a second
/// parameter has their rows, whose logits take the place of the frozen ones.
class Head {
 public:
  explicit Head(std::vector<std::int32_t> trainable_tokens) : trainable_tokens_(std::move(trainable_tokens)) {}

  /// For each token: the vectors that a packed batch gathers, their gradients, and the logits of the trainable tokens.
  std::size_t scratch_floats(std::size_t width, bool is_packed) const {
    return (is_packed ? 2 * width : 0) + trainable_tokens_.size();
  }

  /// The rows that get logits. A packed batch has the others dropped here, before the largest matmul.
  static ConstMatrix scored_rows(const Pass& pass, const Tensors& tensors, const std::int32_t* rows) {
    if (rows == nullptr) return tensors.input().tokens();
    const Matrix gathered = in_scratch(tensors, 0);
    pass.backend.run(op::Embed{{rows}, tensors.input().tokens(), gathered});
    return gathered;
  }

  static Matrix in_scratch(const Tensors& tensors, std::size_t index) {
    const ConstMatrix all = tensors.input().tokens();
    return {tensors.scratch + index * tensors.output.rows * all.columns, tensors.output.rows, all.columns, all.storage};
  }

  void forward(const Pass& pass, const Tensors& tensors, ConstMatrix input, Matrix logits) const {
    pass.backend.run(op::Dense{input, {table(tensors, logits).weight}, Fused::nothing, logits});
    if (trainable_tokens_.empty()) return;
    const Matrix own = own_logits(tensors, logits);
    pass.backend.run(op::Dense{input, {tensors.parameters[1].weight}, Fused::nothing, own});
    pass.backend.run(op::SwapColumns{logits, trainable_tokens_, own});
  }

  /// `input_gradient` has no data if it is not wanted.
  void backward(const Pass& pass, const Tensors& tensors, ConstMatrix input, Matrix gradient, Write write,
                Matrix input_gradient) const {
    const auto through = [&](const ParameterView& weights, ConstMatrix of_logits, Write to_input) {
      if (weights.gradient.data != nullptr)
        pass.backend.run(op::DenseParameterGradients{input, of_logits, {weights.gradient}, write});
      if (input_gradient.data != nullptr)
        pass.backend.run(
            op::DenseInputGradient{input, Fused::nothing, {weights.weight}, of_logits, input_gradient, to_input});
    };
    if (trainable_tokens_.empty()) return through(table(tensors, gradient), gradient, Write::replace);
    const Matrix own = own_logits(tensors, gradient);
    pass.backend.run(op::Scale{0, own});
    pass.backend.run(op::SwapColumns{gradient, trainable_tokens_, own});
    through(table(tensors, gradient), gradient, Write::replace);
    through(tensors.parameters[1], own, Write::add);
  }

 private:
  /// With as much of its padding as the logits have, so that no matmul needs a padded copy.
  static ParameterView table(const Tensors& tensors, ConstMatrix logits) {
    ParameterView view = tensors.parameters[0];
    view.gradient.rows = view.weight.rows = std::min(view.weight.rows + view.padding_rows, logits.columns);
    return view;
  }

  Matrix own_logits(const Tensors& tensors, ConstMatrix logits) const {
    return {in_scratch(tensors, tensors.segments.empty() ? 0 : 2).data, logits.rows, trainable_tokens_.size(),
            logits.storage};
  }

  std::vector<std::int32_t> trainable_tokens_;
};

}  // namespace lockstep

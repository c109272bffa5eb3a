// The layers that keep their input's shape, and have no weights.

#include "nn/built_in_layers.hpp"
#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

class ActivationLayer final : public Layer {
 public:
  explicit ActivationLayer(Activation kind) : kind_(kind) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Activate{kind_, tensors.input(), tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::ActivationGradient{kind_, tensors.input(), tensors.output, tensors.output_gradient,
                                            tensors.input_gradient(), tensors.ends_output_gradient});
  }

 private:
  Activation kind_;
};

class DropoutLayer final : public Layer {
 public:
  DropoutLayer(float rate, std::uint64_t key) : rate_(rate), key_(key) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.drop(rate_, key_, tensors.segments, tensors.input(), tensors.output);
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.drop(rate_, key_, tensors.segments, tensors.output_gradient, tensors.input_gradient());
  }

 private:
  float rate_;
  std::uint64_t key_;
};

class ScaleLayer final : public Layer {
 public:
  explicit ScaleLayer(float factor) : factor_(factor) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    scale(pass, tensors.input(), tensors.output);
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    scale(pass, tensors.output_gradient, tensors.input_gradient());
  }

 private:
  void scale(const Pass& pass, ConstMatrix input, Matrix output) const {
    pass.backend.run(op::Add{input, {}, Fused::nothing, output});
    pass.backend.run(op::Scale{factor_, output});
  }

  float factor_;
};

class SoftmaxLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Softmax{tensors.input().tokens(), tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::SoftmaxGradient{tensors.output.tokens(), tensors.output_gradient.tokens(),
                                         tensors.input_gradient().tokens()});
  }
};

class AddLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Add{tensors.inputs[0], tensors.inputs[1], tensors.after, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    for (const Tensor& gradient : tensors.input_gradients) {
      if (gradient.data == nullptr || gradient.data == tensors.output_gradient.data) continue;
      pass.backend.run(op::Add{tensors.output_gradient, {}, Fused::nothing, gradient});
    }
  }
};

class MultiplyLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    if (tensors.applies_silu) return pass.backend.run(op::SwiGlu{tensors.inputs[0], tensors.inputs[1], tensors.output});
    pass.backend.run(op::Multiply{tensors.inputs[0], tensors.inputs[1], tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    if (tensors.applies_silu) {
      return pass.backend.run(op::SwiGluGradients{tensors.inputs[0], tensors.inputs[1], tensors.output_gradient,
                                                  tensors.input_gradients[0], tensors.input_gradients[1]});
    }
    for (const std::size_t which : {0, 1}) {
      const Tensor gradient = tensors.input_gradients[which];
      if (gradient.data != nullptr)
        pass.backend.run(op::Multiply{tensors.output_gradient, tensors.inputs[1 - which], gradient});
    }
  }
};

}  // namespace

Value Builder::activation(std::string_view name, Value x, Activation kind) {
  return LayerDraft(*this, name, kActivationNames[static_cast<std::size_t>(kind)], {x})
      .finish(std::make_unique<ActivationLayer>(kind), x.shape,
              {.backward_reads_input = true,
               .backward_reads_output = true,
               .is_relu = kind == Activation::relu,
               .is_silu = kind == Activation::silu,
               .gives_probabilities = kind == Activation::sigmoid});
}

Value keyed_dropout(const Builder& net, std::string_view name, Value x, double rate, std::uint64_t key) {
  LayerDraft draft(net, name, fmt::format("dropout:{}", rate), {x});
  draft.require_rate(rate);
  return draft.finish(std::make_unique<DropoutLayer>(static_cast<float>(rate), key), x.shape);
}

Value Builder::dropout(std::string_view name, Value x, double rate) {
  return rate == 0 ? x : keyed_dropout(*this, name, x, rate, graph_->nodes.size());
}

Value Builder::softmax(std::string_view name, Value x) {
  return LayerDraft(*this, name, "softmax", {x})
      .finish(std::make_unique<SoftmaxLayer>(), x.shape, {.backward_reads_output = true, .gives_probabilities = true});
}

Value Builder::scale(std::string_view name, Value x, float factor) {
  return LayerDraft(*this, name, "scale", {x}).finish(std::make_unique<ScaleLayer>(factor), x.shape);
}

Value Builder::add(std::string_view name, Value x, Value y) {
  LayerDraft draft(*this, name, "add", {x, y});
  draft.require(x.shape == y.shape, "adds {} to its input of {}; both must have one shape", y.shape.text(),
                x.shape.text());
  return draft.finish(std::make_unique<AddLayer>(), x.shape, {.passes_gradient_on = true, .can_apply_relu = true});
}

Value Builder::multiply(std::string_view name, Value x, Value y) {
  LayerDraft draft(*this, name, "multiply", {x, y});
  draft.require(x.shape == y.shape, "multiplies {} by {}; both must have one shape, which expand can give",
                x.shape.text(), y.shape.text());
  return draft.finish(std::make_unique<MultiplyLayer>(), x.shape,
                      {.backward_reads_input = true, .can_apply_silu = true});
}

}  // namespace lockstep

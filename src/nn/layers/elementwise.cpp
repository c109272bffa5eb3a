// The layers that only change or move single values.

#include "core/error.hpp"
#include "nn/builder.hpp"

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

class FlattenLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Transpose{tensors.input(), tensors.input().shape.channels, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Transpose{tensors.output_gradient, tensors.input().shape.pixels(), tensors.input_gradient()});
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
  return Draft(*this, name, kActivationNames[static_cast<std::size_t>(kind)])
      .finish(std::make_unique<ActivationLayer>(kind), {x}, x.shape,
              {.backward_reads_input = true,
               .backward_reads_output = true,
               .is_relu = kind == Activation::relu,
               .is_silu = kind == Activation::silu});
}

Value Builder::dropout(std::string_view name, Value x, double rate, std::uint64_t key) {
  return Draft(*this, name, fmt::format("dropout:{}", rate))
      .finish(std::make_unique<DropoutLayer>(static_cast<float>(rate), key), {x}, x.shape);
}

Value Builder::flatten(std::string_view name, Value x) {
  if (x.shape.channels == 1 || x.shape.pixels() == 1)
    return {x.index, {x.shape.size()}, x.is_input};  // It lies in that order already.
  return Draft(*this, name, "flatten").finish(std::make_unique<FlattenLayer>(), {x}, {x.shape.size()});
}

Value Builder::add(std::string_view name, Value x, Value y) {
  Draft draft(*this, name, "residual");
  if (x.shape != y.shape)
    refuse("{} adds {} to its input of {}; its layers must keep the shape", draft.name(), y.shape.text(),
           x.shape.text());
  return draft.finish(std::make_unique<AddLayer>(), {x, y}, x.shape,
                      {.passes_gradient_on = true, .can_apply_relu = true});
}

Value Builder::multiply(std::string_view name, Value x, Value y) {
  return Draft(*this, name, "gate")
      .finish(std::make_unique<MultiplyLayer>(), {x, y}, x.shape,
              {.backward_reads_input = true, .can_apply_silu = true});
}

}  // namespace lockstep

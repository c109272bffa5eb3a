#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

class MaxPoolLayer final : public Layer {
 public:
  explicit MaxPoolLayer(Window window) : window_(window) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::MaxPool{tensors.input(), window_, tensors.after, tensors.output, winners(tensors)});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::MaxPoolGradient{window_, winners(tensors), tensors.output_gradient, tensors.input_gradient()});
  }

 private:
  static std::int32_t* winners(const Tensors& tensors) { return reinterpret_cast<std::int32_t*>(tensors.saved); }

  Window window_;
};

class AveragePoolLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::AveragePool{tensors.input(), tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::AveragePoolGradient{tensors.output_gradient, tensors.input_gradient()});
  }
};

}  // namespace

Value Builder::max_pool(std::string_view name, Value x, PoolOptions options) {
  LayerDraft draft(*this, name, "maxpool", {x});
  const Window window{options.size, options.stride, options.padding};
  const Shape output = draft.windowed(x.shape, window);
  return draft.finish(std::make_unique<MaxPoolLayer>(window), output,
                      {.saved_floats = output.size(), .can_apply_relu = true, .commutes_with_relu = true});
}

Value Builder::average_pool(std::string_view name, Value x) {
  LayerDraft draft(*this, name, "avgpool", {x});
  if (x.shape.is_sequence()) return draft.finish(std::make_unique<AveragePoolLayer>(), {x.shape.channels});
  draft.require_image(x.shape);
  return draft.finish(std::make_unique<AveragePoolLayer>(), {x.shape.channels, 1, 1});
}

}  // namespace lockstep

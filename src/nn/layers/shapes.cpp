// The layers that change a tensor's shape.

#include <algorithm>
#include <utility>

#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

/// Each sample is a matrix with `columns` in memory, and becomes its transpose.
class TransposeLayer final : public Layer {
 public:
  explicit TransposeLayer(std::size_t columns) : columns_(columns) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Transpose{tensors.input(), columns_, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::Transpose{tensors.output_gradient, tensors.output.columns / columns_, tensors.input_gradient()});
  }

 private:
  std::size_t columns_;
};

/// Lays each input at its offsets in the output. The gradient is the same move, backwards.
class PasteLayer final : public Layer {
 public:
  explicit PasteLayer(std::vector<op::Offsets> offsets) : offsets_(std::move(offsets)) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    // Several inputs cover the output between them.
    for (std::size_t which = 0; which < offsets_.size(); ++which)
      pass.backend.run(op::Paste{tensors.inputs[which], offsets_[which], tensors.output, offsets_.size() == 1});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    for (std::size_t which = 0; which < offsets_.size(); ++which) {
      if (const Tensor gradient = tensors.input_gradients[which]; gradient.data != nullptr)
        pass.backend.run(op::Paste{tensors.output_gradient, -offsets_[which], gradient});
    }
  }

 private:
  std::vector<op::Offsets> offsets_;
};

class UpsampleLayer final : public Layer {
 public:
  explicit UpsampleLayer(Interpolation mode) : is_bilinear_(mode == Interpolation::bilinear) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Upsample{tensors.input(), is_bilinear_, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::Upsample{tensors.output_gradient, is_bilinear_, tensors.input_gradient(), /*is_gradient=*/true});
  }

 private:
  bool is_bilinear_;
};

/// Refuses an axis that `shape` lacks.
std::size_t& size_along(const LayerDraft& draft, Shape& shape, Axis axis) {
  std::size_t& size = axis == Axis::channels ? shape.channels : axis == Axis::height ? shape.height : shape.width;
  draft.require(size > 0, "gets {}, which has no {}", shape.text(), axis == Axis::width ? "width" : "height or tokens");
  return size;
}

op::Offsets offsets_along(Axis axis, std::size_t distance) {
  const auto along = [&](Axis other) { return other == axis ? static_cast<std::ptrdiff_t>(distance) : 0; };
  return {along(Axis::channels), along(Axis::height), along(Axis::width)};
}

/// Whether the order in memory differs from PyTorch's.
bool has_interleaved_channels(Shape shape) { return shape.is_image() && shape.channels > 1 && shape.pixels() > 1; }

}  // namespace

Value Builder::concat(std::string_view name, const std::vector<Value>& values, Axis axis) {
  if (values.size() == 1) return values.front();
  if (values.size() > kMaxInputs) {
    const auto middle = values.begin() + std::ssize(values) / 2;
    return concat(name, {concat(name, {values.begin(), middle}, axis), concat(name, {middle, values.end()}, axis)},
                  axis);
  }
  LayerDraft draft(*this, name, "concat", values);
  draft.require(!values.empty(), "gets no values");
  Shape output = values.front().shape;
  std::size_t& total = size_along(draft, output, axis) = 0;
  std::vector<op::Offsets> offsets;
  for (const Value& value : values) {
    Shape rest = value.shape;
    const std::size_t size = std::exchange(size_along(draft, rest, axis), total);
    draft.require(rest == output, "gets {} and {}; they may differ only along its axis", values.front().shape.text(),
                  value.shape.text());
    offsets.push_back(offsets_along(axis, total));
    total += size;
  }
  return draft.finish(std::make_unique<PasteLayer>(std::move(offsets)), output);
}

Value Builder::slice(std::string_view name, Value x, Axis axis, std::size_t begin, std::size_t end) {
  LayerDraft draft(*this, name, "slice", {x});
  Shape output = x.shape;
  std::size_t& size = size_along(draft, output, axis);
  draft.require(begin < end && end <= size, "takes {} to {} of the {} along its axis, and gets {}",
                static_cast<std::ptrdiff_t>(begin), static_cast<std::ptrdiff_t>(end), size, x.shape.text());
  size = end - begin;
  return draft.finish(std::make_unique<PasteLayer>(std::vector{-offsets_along(axis, begin)}), output);
}

Value Builder::pad(std::string_view name, Value x, Axis axis, std::size_t before, std::size_t after) {
  LayerDraft draft(*this, name, "pad", {x});
  for (const std::size_t padding : {before, after}) draft.require_size("the padding", padding, 0);
  if (before + after == 0) return x;
  Shape output = x.shape;
  size_along(draft, output, axis) += before + after;
  return draft.finish(std::make_unique<PasteLayer>(std::vector{offsets_along(axis, before)}), output);
}

// Only an image's channels need moving. Otherwise the result is the same memory, seen in another shape.
Value Builder::reshape(std::string_view name, Value x, Shape shape) {
  if (shape == x.shape) return x;
  LayerDraft draft(*this, name, shape.pixels() == 1 ? "flatten" : "reshape", {x});
  if (shape.size() != x.shape.size()) draft.require_shape(shape);
  draft.require(shape.size() == x.shape.size() && (shape.height > 0 || shape.width == 0),
                "gets {}, which cannot become {}", x.shape.text(), shape.text());
  if (has_interleaved_channels(x.shape))
    return reshape(name, draft.finish(std::make_unique<TransposeLayer>(x.shape.channels), {shape.size()}), shape);
  if (has_interleaved_channels(shape)) return draft.finish(std::make_unique<TransposeLayer>(shape.pixels()), shape);
  x.shape = shape;
  return x;
}

Value Builder::transpose(std::string_view name, Value x) {
  LayerDraft draft(*this, name, "transpose", {x});
  draft.require(x.shape.is_sequence(), "needs a sequence, and gets {}; reshape it first", x.shape.text());
  return draft.finish(std::make_unique<TransposeLayer>(x.shape.channels),
                      Shape::sequence(x.shape.channels, x.shape.height));
}

Value Builder::upsample(std::string_view name, Value x, std::size_t factor, Interpolation mode) {
  LayerDraft draft(*this, name, "upsample", {x});
  draft.require_image(x.shape);
  draft.require_size("the factor", factor);
  return draft.finish(std::make_unique<UpsampleLayer>(mode),
                      {x.shape.channels, factor * x.shape.height, factor * x.shape.width});
}

Value Builder::expand(std::string_view name, Value x, Shape shape) {
  LayerDraft draft(*this, name, "expand", {x});
  draft.require_shape(shape);
  draft.require(x.shape.pixels() == 1 && x.shape.channels == shape.channels,
                "gets {}, which cannot become {}; it repeats one pixel or token", x.shape.text(), shape.text());
  return draft.finish(std::make_unique<UpsampleLayer>(Interpolation::nearest), shape);
}

}  // namespace lockstep

// The builder's scopes and inputs. Its layers are in layers/.

#include "lockstep/builder.hpp"

#include <fmt/ranges.h>

#include "nn/layer_draft.hpp"

namespace lockstep {

Builder Builder::scope(std::string_view name) const {
  Builder inner = *this;
  inner.prefix_ += fmt::format("{}.", name);
  return inner;
}

Builder Builder::block() const {
  Builder inner = *this;
  if (block_ == 0) inner.block_ = ++graph_->blocks;
  return inner;
}

Value Builder::input() const { return graph_->sample; }

// Several inputs are parts of one sample, so that every reader, normalisation and cache serves them as it is.
void Builder::split_input(std::span<const Shape> shapes, std::span<Value> values) {
  const LayerDraft draft(*this, "inputs", "inputs", {});
  const Shape sample = input().shape;
  std::vector<std::string> texts;
  std::size_t size = 0;
  bool has_other_sides = false;
  for (const Shape shape : shapes) {
    draft.require_shape(shape);
    texts.push_back(shape.text());
    size += shape.size();
    has_other_sides = has_other_sides || (shape.is_image() && sample.is_image() &&
                                          (shape.height != sample.height || shape.width != sample.width));
  }
  // An array of sequences looks like one of grey images.
  if (shapes.size() == 1 && shapes[0].is_sequence() && sample.is_image() && sample.channels == 1)
    has_other_sides = shapes[0] != Shape::sequence(sample.height, sample.width);
  if (has_other_sides || size != sample.size()) {
    refuse("the model's inputs are {}, which is {}, and the data's samples are {}", fmt::join(texts, " and "),
           format_count(size, "value"), sample.text());
  }
  if (shapes.size() == 1) {
    values[0] = reshape("inputs", input(), shapes[0]);
    return;
  }
  const Value row = flatten("inputs", input());
  for (std::size_t index = 0, begin = 0; index < shapes.size(); begin += shapes[index++].size()) {
    const std::string name = fmt::format("inputs.{}", index);
    values[index] = reshape(name, slice(name, row, Axis::features, begin, begin + shapes[index].size()), shapes[index]);
  }
}

}  // namespace lockstep

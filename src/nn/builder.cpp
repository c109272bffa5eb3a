// The builder's scopes and inputs. Its layers are in layers/.

#include "lockstep/builder.hpp"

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
Value Builder::input(std::string_view name, Shape shape) {
  const LayerDraft draft(*this, name, "input", {});
  const Value sample = input();
  const std::size_t begin = graph_->sample_values_taken;
  draft.require_shape(shape);
  const bool has_other_sides = shape.is_image() && sample.shape.is_image() &&
                               (shape.height != sample.shape.height || shape.width != sample.shape.width);
  draft.require(!has_other_sides && begin + shape.size() <= sample.shape.size(),
                "takes {}{}, and the data's samples are {}", shape.text(),
                begin > 0 ? " behind " + format_count(begin, "value") : "", sample.shape.text());
  const std::size_t end = graph_->sample_values_taken += shape.size();
  if (shape.size() == sample.shape.size()) return reshape(name, sample, shape);
  return reshape(name, slice(name, flatten(name, sample), Axis::features, begin, end), shape);
}

}  // namespace lockstep

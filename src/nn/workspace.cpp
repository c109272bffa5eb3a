#include "nn/workspace.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"

namespace lockstep {

Workspace::Workspace(const Network& network, Backend& backend, std::size_t max_rows, Use use, MemoryBudget& memory)
    : nodes_(network.nodes()) {
  const MemoryPlan plan(network, use);
  memory.reserve(static_cast<double>(max_rows) * static_cast<double>(plan.floats_a_sample()) * sizeof(float),
                 fmt::format("the activations of {} at a time", format_count(max_rows, "row")));
  const Preferences preferences = backend.preferences();
  const std::size_t scratch_bytes = bytes_of(preferences.activations, plan.scratch_floats * preferences.chunk_factor);
  memory.reserve(static_cast<double>(scratch_bytes), "a chunk of logits");
  scratch_ = backend.allocate(scratch_bytes);
  // A null pointer means that a tensor is not wanted, so even a rank without rows takes some memory.
  for (const std::size_t floats : plan.slot_floats)
    slots_.push_back(backend.allocate(std::max<std::size_t>(max_rows * floats, 1) * sizeof(float)));
  const auto memory_of = [&](std::size_t slot) {
    return slot == MemoryPlan::kNoSlot ? nullptr : slots_[slot].floats().data();
  };
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    const MemoryPlan::Slots& slots = plan.nodes[i];
    const Storage storage = i + 1 < nodes_.size() ? preferences.activations : Storage::fp32;
    Tensors tensors{node.wiring};
    tensors.output = {memory_of(slots.output), 0, node.shape, storage};
    tensors.saved = memory_of(slots.saved);
    tensors.scratch = scratch_.floats().data();
    tensors.output_gradient = {memory_of(slots.output_gradient), 0, node.shape, storage};
    for (std::size_t which = 0; const Value& input : node.inputs) {
      const Tensor made = input.id == 0 ? Tensor() : tensors_[input.id - 1].output;
      tensors.inputs[which] = {made.data, 0, input.shape, made.storage};
      tensors.input_gradients[which] = {memory_of(slots.input_gradients[which]), 0, input.shape, made.storage};
      ++which;
    }
    tensors_.push_back(tensors);
  }
}

void Workspace::set_rows(std::size_t rows) {
  if (tensors_.back().output.rows == rows) return;
  for (Tensors& tensors : tensors_) {
    tensors.output.rows = tensors.output_gradient.rows = rows;
    for (std::size_t which = 0; which < tensors.inputs.size(); ++which)
      tensors.inputs[which].rows = tensors.input_gradients[which].rows = rows;
  }
}

ConstMatrix Workspace::forward(const Pass& pass, ConstMatrix input, PassListener& listener, LayerObserver* observer) {
  set_rows(input.rows);
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    for (std::size_t which = 0; which < node.inputs.size(); ++which) {
      if (node.inputs[which].id == 0)
        tensors_[i].inputs[which].data = const_cast<float*>(input.data);  // No layer writes it.
    }
    if (pass.cancellation != nullptr) pass.cancellation->check();
    if (!node.parameters.empty()) listener.need_weights(node.parameters.end);
    node.layer->forward(pass, tensors_[i]);
    if (observer != nullptr) observer->after_forward(node, tensors_[i]);
  }
  return tensors_.back().output;
}

void Workspace::backward(const Pass& pass, PassListener& listener, LayerObserver* observer) {
  for (std::size_t i = nodes_.size(); i-- > 0;) {
    const Node& node = nodes_[i];
    const Tensors& tensors = tensors_[i];
    const Tensor gradient = tensors.output_gradient;
    if (gradient.data == nullptr) continue;
    if (pass.cancellation != nullptr) pass.cancellation->check();
    if (tensors.after == Fused::relu && !node.reader_undoes_relu) {
      pass.backend.run(op::ActivationGradient{Activation::relu, tensors.output, tensors.output, gradient, gradient});
    }
    node.layer->backward(pass, tensors);
    if (observer != nullptr) observer->after_backward(node, tensors);
    for (std::size_t which = 0; which < node.inputs.size(); ++which) {
      const Tensor addend = tensors.input_gradients[which];
      if (addend.data == nullptr) continue;
      const Tensor total = tensors_[node.inputs[which].id - 1].output_gradient;
      if (addend.data != total.data) pass.backend.run(op::Add{total, addend, Fused::nothing, total});
    }
    if (!node.parameters.empty()) listener.have_gradients(node.parameters.begin);
  }
}

}  // namespace lockstep

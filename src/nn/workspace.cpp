#include "nn/workspace.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "nn/memory_plan.hpp"

namespace lockstep {

std::vector<ParameterId> with_discarded_gradients(const Network& network) {
  std::vector<ParameterId> ids;
  for (const Node& node : network.nodes()) {
    if (!node.wiring.learns || node.traits.skips_frozen_gradients) continue;
    std::ranges::copy_if(node.parameters, std::back_inserter(ids),
                         [&](ParameterId id) { return network.parameters()[id].is_frozen(); });
  }
  return ids;
}

std::size_t dense_input_floats(const Network& network) {
  return network.is_sparse() ? 0 : network.sample_shape().size();
}

Workspace::Workspace(const Network& network, const Instructions& list, Backend& backend, std::size_t max_rows,
                     MemoryBudget& memory)
    : network_(network), is_packed_(network.is_packed()) {
  const Preferences preferences = backend.preferences();
  const MemoryPlan plan(network, list, preferences.activations);
  memory.reserve(static_cast<double>(max_rows) * static_cast<double>(plan.floats_a_sample()) * sizeof(float),
                 fmt::format("the activations of {} at a time", format_count(max_rows, is_packed_ ? "token" : "row")));
  // A null pointer means that a tensor is not wanted, so even a rank without rows takes some memory.
  const std::size_t logit_bytes = chunk_bytes(network, preferences, std::max<std::size_t>(max_rows, 1));
  memory.reserve(static_cast<double>(logit_bytes), "a chunk of logits");
  chunk_ = backend.allocate(logit_bytes);
  for (const std::size_t floats : plan.slot_floats)
    slots_.push_back(backend.allocate(std::max<std::size_t>(max_rows * floats, 1) * sizeof(float)));
  if (list.back().kind == Instruction::Kind::backward) allocate_discarded_gradients(backend, memory);

  const auto memory_of = [&](std::size_t slot) {
    return slot == MemoryPlan::kNoSlot ? nullptr : slots_[slot].floats().data();
  };
  const auto tensor_of = [&](const Value& value, std::size_t slot) {
    return Tensor(memory_of(slot), 0, value.shape, storage_of(value, network, preferences.activations));
  };
  for (auto slots = plan.instructions.begin(); const Instruction& instruction : list) {
    const Node& node = network.nodes()[instruction.node];
    Call& call = calls_.emplace_back(Call{instruction, &node, {node.wiring}});
    Tensors& tensors = call.tensors;
    tensors.output = tensor_of({node.shape, instruction.node}, slots->output);
    tensors.output_gradient = tensor_of({node.shape, instruction.node}, slots->output_gradient);
    tensors.input_write = slots->input_write;
    tensors.ends_output_gradient = slots->ends_output_gradient;
    tensors.saved = memory_of(slots->saved);
    tensors.scratch = memory_of(slots->scratch);
    tensors.chunk = chunk_.floats().data();
    for (std::size_t which = 0; which < node.inputs.size(); ++which) {
      tensors.inputs[which] = {tensor_of(node.inputs[which], slots->inputs[which])};
      tensors.input_gradients[which] = tensor_of(node.inputs[which], slots->input_gradients[which]);
      call.gradient_sums[which] = memory_of(slots->gradient_sums[which]);
    }
    views_.resize(std::max(views_.size(), node.parameters.size()));
    ++slots;
  }
  output_ = {memory_of(plan.output), 0, network.outputs()};
}

void Workspace::allocate_discarded_gradients(Backend& backend, MemoryBudget& memory) {
  for (const ParameterId id : with_discarded_gradients(network_)) {
    const std::size_t bytes = network_.parameters()[id].padded_size() * sizeof(float);
    memory.reserve(static_cast<double>(bytes), "a layer that is frozen only in part");
    discarded_gradients_[id] = backend.allocate(bytes);
  }
}

void Workspace::bind_batch(const InputBatch& batch) {
  for (Call& call : calls_) {
    Tensors& tensors = call.tensors;
    tensors.output.rows = tensors.output_gradient.rows = batch.rows;
    tensors.segments = batch.segments;
    tensors.all_segments = batch.all_segments ? &*batch.all_segments : nullptr;
    for (std::size_t which = 0; const Value& input : call.node->inputs) {
      Operand& operand = tensors.inputs[which];
      operand.rows = tensors.input_gradients[which++].rows = batch.rows;
      if (!input.is_input) continue;
      const InputBatch::Values& values = batch.inputs[input.index];
      operand.data = const_cast<float*>(values.floats);  // No layer writes it.
      operand.ids = values.ids;
      operand.sparse_rows = values.sparse_rows;
    }
  }
  output_.rows = calls_[network_.nodes().size() - 1].tensors.output.rows = is_packed_ ? batch.scored_rows : batch.rows;
}

void Workspace::bind_parameters(const Pass& pass, Call& call) {
  call.tensors.parameters = std::span(views_).first(call.node->parameters.size());
  for (auto next = views_.begin(); const ParameterId id : call.node->parameters) {
    const Parameter& parameter = network_.parameters()[id];
    const ConstMatrix weight = pass.parameters.values(id);
    ParameterView& view = *next++ = {weight, {nullptr, weight.rows, weight.columns}, nullptr, parameter.padding_rows};
    if (!pass.training() || !call.tensors.learns) continue;
    if (parameter.is_frozen()) {
      if (!call.node->traits.skips_frozen_gradients) view.gradient.data = discarded_gradients_.at(id).floats().data();
    } else if (parameter.range.begin < network_.sparse_floats()) {
      view.sparse_gradient = &*std::ranges::lower_bound(pass.sparse_gradients, parameter.range.begin, {},
                                                        [](const auto& sparse) { return sparse.tensor().range.begin; });
    } else {
      view.gradient.data = pass.gradients + pass.parameters.gradient_offset(id);
    }
  }
}

ConstMatrix Workspace::forward(const Pass& pass, const InputBatch& batch, float* losses, PassListener& listener,
                               LayerObserver* observer) {
  bind_batch(batch);
  listener.begin_pass(pass.training());
  for (Call& call : std::span(calls_).first(network_.nodes().size())) {
    const Node& node = *call.node;
    if (pass.cancellation != nullptr) pass.cancellation->check();
    listener.before_node(call.instruction.node, /*is_backward=*/false);
    if (node.traits.is_loss) call.tensors.output.data = losses;
    bind_parameters(pass, call);
    node.layer->forward(pass, call.tensors);
    if (observer != nullptr) observer->after_forward(node, call.tensors);
  }
  return output_;
}

void Workspace::backward(const Pass& pass, PassListener& listener, LayerObserver* observer) {
  for (Call& call : std::span(calls_).subspan(network_.nodes().size())) {
    if (pass.cancellation != nullptr) pass.cancellation->check();
    listener.before_node(call.instruction.node, /*is_backward=*/true);
    bind_parameters(pass, call);
    if (call.instruction.kind == Instruction::Kind::recompute) {
      call.node->layer->forward(pass, call.tensors);
      continue;
    }
    run_backward(pass, call, observer);
    if (!call.node->flat_range.empty()) listener.have_gradients(call.node->flat_range.begin);
  }
}

void Workspace::run_backward(const Pass& pass, const Call& call, LayerObserver* observer) {
  const Tensors& tensors = call.tensors;
  if (const Tensor gradient = tensors.output_gradient; call.node->backward_undoes_relu())
    pass.backend.run(op::ActivationGradient{Activation::relu, tensors.output, tensors.output, gradient, gradient});
  call.node->layer->backward(pass, tensors);
  if (observer != nullptr) observer->after_backward(*call.node, tensors);
  for (std::size_t which = 0; which < call.node->inputs.size(); ++which) {
    if (call.gradient_sums[which] == nullptr) continue;
    const Tensor addend = tensors.input_gradients[which];
    const Matrix sum{call.gradient_sums[which], addend.rows, addend.columns, addend.storage};
    pass.backend.run(op::Add{sum, addend, Fused::nothing, sum});
  }
}

}  // namespace lockstep

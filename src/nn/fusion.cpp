#include "nn/fusion.hpp"

#include <utility>

namespace lockstep {
namespace {

std::vector<std::size_t> count_readers(const std::vector<Node>& nodes) {
  std::vector<std::size_t> readers(nodes.size());
  for (const Node& node : nodes) {
    for (const Value& input : node.inputs) {
      if (!input.is_input) ++readers[input.index];
    }
  }
  return readers;
}

/// Removes the `absorbed` nodes. Those that read one of them read its input instead.
void remove_nodes(std::vector<Node>& nodes, const std::vector<bool>& absorbed) {
  std::vector<Node> kept;
  std::vector<Value> outputs;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (Value& input : nodes[i].inputs) {
      if (!input.is_input) input = {input.shape, outputs[input.index].index, outputs[input.index].is_input};
    }
    outputs.push_back(absorbed[i] ? nodes[i].inputs.front() : Value{.index = kept.size()});
    if (!absorbed[i]) kept.push_back(std::move(nodes[i]));
  }
  nodes = std::move(kept);
}

/// For each node but the last, whether the next is the only one to read its output.
std::vector<bool> feeds_only_the_next(const std::vector<Node>& nodes) {
  const std::vector<std::size_t> readers = count_readers(nodes);
  std::vector<bool> chained(nodes.size());
  for (std::size_t i = 0; i + 1 < nodes.size(); ++i)
    chained[i] = readers[i] == 1 && !nodes[i + 1].inputs.empty() && is_output_of(nodes[i + 1].inputs.front(), i);
  return chained;
}

void move_relus_behind_pools(std::vector<Node>& nodes) {
  const std::vector<bool> chained = feeds_only_the_next(nodes);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (!chained[i] || !nodes[i].traits.is_relu || !nodes[i + 1].traits.commutes_with_relu) continue;
    if (nodes[i + 1].inputs.front().shape != nodes[i].shape) continue;  // It was reshaped between them.
    std::swap(nodes[i], nodes[i + 1]);
    std::swap(nodes[i].inputs, nodes[i + 1].inputs);
    std::swap(nodes[i].block, nodes[i + 1].block);
    nodes[i + 1].shape = nodes[i + 1].inputs.front().shape = nodes[i].shape;
  }
}

void absorb_relus(std::vector<Node>& nodes) {
  const std::vector<bool> chained = feeds_only_the_next(nodes);
  std::vector<bool> absorbed(nodes.size());
  for (std::size_t i = 1, last_kept = 0; i < nodes.size(); ++i) {
    absorbed[i] = nodes[i].traits.is_relu && chained[i - 1] && nodes[last_kept].traits.can_apply_relu;
    if (absorbed[i]) nodes[last_kept].wiring.after = Fused::relu;
    if (!absorbed[i]) last_kept = i;
  }
  remove_nodes(nodes, absorbed);
}

// SwiGLU then makes one pass over memory in each direction, and backward keeps one wide tensor fewer.
void absorb_silus(std::vector<Node>& nodes) {
  const std::vector<std::size_t> readers = count_readers(nodes);
  std::vector<bool> absorbed(nodes.size());
  for (Node& node : nodes) {
    if (!node.traits.can_apply_silu) continue;
    const Value& gate = node.inputs.front();
    if (!gate.is_input && nodes[gate.index].traits.is_silu && readers[gate.index] == 1)
      node.wiring.applies_silu = absorbed[gate.index] = true;
  }
  remove_nodes(nodes, absorbed);
}

void hand_relu_gradients_to_readers(std::vector<Node>& nodes) {
  const std::vector<bool> chained = feeds_only_the_next(nodes);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (!chained[i] || nodes[i].wiring.after != Fused::relu || !nodes[i + 1].traits.can_undo_relu) continue;
    nodes[i].reader_undoes_relu = true;
    nodes[i + 1].wiring.before = Fused::relu;
  }
}

}  // namespace

void fuse_activations(std::vector<Node>& nodes) {
  absorb_silus(nodes);
  move_relus_behind_pools(nodes);
  absorb_relus(nodes);
  hand_relu_gradients_to_readers(nodes);
}

}  // namespace lockstep

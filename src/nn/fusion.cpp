#include "nn/fusion.hpp"

#include <utility>

namespace lockstep {
namespace {

/// For each node but the last, whether the next is the only one to read its output.
std::vector<bool> feeds_only_the_next(const std::vector<Node>& nodes) {
  std::vector<std::size_t> readers(nodes.size());
  for (const Node& node : nodes) {
    for (const Value& input : node.inputs) {
      if (!input.is_input) ++readers[input.index];
    }
  }
  std::vector<bool> chained(nodes.size());
  for (std::size_t i = 0; i + 1 < nodes.size(); ++i)
    chained[i] = readers[i] == 1 && nodes[i + 1].inputs.front().is_output_of(i);
  return chained;
}

void move_relus_behind_pools(std::vector<Node>& nodes) {
  const std::vector<bool> chained = feeds_only_the_next(nodes);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (!chained[i] || !nodes[i].traits.is_relu || !nodes[i + 1].traits.commutes_with_relu) continue;
    std::swap(nodes[i], nodes[i + 1]);
    std::swap(nodes[i].inputs, nodes[i + 1].inputs);
    std::swap(nodes[i].block, nodes[i + 1].block);
    nodes[i + 1].shape = nodes[i + 1].inputs.front().shape = nodes[i].shape;
  }
}

void absorb_relus(std::vector<Node>& nodes) {
  const std::vector<bool> chained = feeds_only_the_next(nodes);
  std::vector<Node> kept;
  std::vector<std::size_t> new_indices;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].traits.is_relu && i > 0 && chained[i - 1] && kept.back().traits.can_apply_relu) {
      kept.back().wiring.after = Fused::relu;
    } else {
      for (Value& input : nodes[i].inputs) {
        if (!input.is_input) input.index = new_indices[input.index];
      }
      kept.push_back(std::move(nodes[i]));
    }
    new_indices.push_back(kept.size() - 1);
  }
  nodes = std::move(kept);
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

void fuse_relus(std::vector<Node>& nodes) {
  move_relus_behind_pools(nodes);
  absorb_relus(nodes);
  hand_relu_gradients_to_readers(nodes);
}

}  // namespace lockstep

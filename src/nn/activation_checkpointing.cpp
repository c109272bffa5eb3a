#include <utility>

#include "nn/instructions.hpp"

namespace lockstep {
namespace {

/// For each node, whether backward needs its output, directly or to recompute another. The values that leave their
/// block are the checkpoints: they are kept, and so never recomputed.
std::vector<bool> nodes_to_recompute(std::span<const Node> nodes, const Instructions& training) {
  std::vector<bool> runs_backward(nodes.size());
  for (const Instruction& instruction : training) {
    if (instruction.kind == Instruction::Kind::backward) runs_backward[instruction.node] = true;
  }
  std::vector<bool> is_read(nodes.size());
  std::vector<bool> is_checkpoint(nodes.size());
  std::vector<bool> recomputed(nodes.size());
  for (std::size_t i = nodes.size(); i-- > 0;) {
    const Node& node = nodes[i];
    const bool is_needed = is_read[i] || (runs_backward[i] && node.backward_reads_output());
    recomputed[i] = is_needed && node.block != 0 && !is_checkpoint[i];
    for (const Value& input : node.inputs) {
      if (input.is_input) continue;
      if (nodes[input.index].block != node.block) is_checkpoint[input.index] = true;
      if (recomputed[i] || (runs_backward[i] && node.backward_reads_input())) is_read[input.index] = true;
    }
  }
  return recomputed;
}

}  // namespace

Instructions with_activation_checkpointing(const Network& network, const Instructions& training) {
  const std::span<const Node> nodes = network.nodes();
  const std::vector<bool> recomputed = nodes_to_recompute(nodes, training);
  std::vector<Instructions> by_block(network.blocks() + 1);
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    if (recomputed[node]) by_block[nodes[node].block].push_back({Instruction::Kind::recompute, node});
  }
  Instructions list;
  for (const Instruction& instruction : training) {
    if (instruction.kind == Instruction::Kind::backward) {
      const Instructions again = std::exchange(by_block[nodes[instruction.node].block], {});
      list.insert(list.end(), again.begin(), again.end());
    }
    list.push_back(instruction);
  }
  return list;
}

}  // namespace lockstep

#include "nn/instructions.hpp"

#include <algorithm>

namespace lockstep {

Instructions evaluation_instructions(const Network& network) {
  Instructions list;
  for (std::size_t node = 0; node < network.nodes().size(); ++node) list.push_back({Instruction::Kind::forward, node});
  return list;
}

Instructions training_instructions(const Network& network) {
  std::vector<bool> needs_gradient;
  const auto has_gradient = [&](const Value& value) { return !value.is_input && needs_gradient[value.index]; };
  for (const Node& node : network.nodes())
    needs_gradient.push_back(node.wiring.learns || std::ranges::any_of(node.inputs, has_gradient));
  Instructions list = evaluation_instructions(network);
  for (std::size_t node = needs_gradient.size(); node-- > 0;) {
    if (needs_gradient[node]) list.push_back({Instruction::Kind::backward, node});
  }
  return list;
}

}  // namespace lockstep

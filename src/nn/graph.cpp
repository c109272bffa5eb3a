#include "nn/graph.hpp"

#include <algorithm>

#include "core/memory.hpp"

namespace lockstep {

Value Graph::add_input(const Input& input) {
  inputs.push_back(input);
  return {input.shape, inputs.size() - 1, /*is_input=*/true};
}

Node* Graph::head() {
  const auto last = std::ranges::find_if(nodes.rbegin(), nodes.rend(), [&](const Node& node) {
    return node.traits.multiply_adds > 0 && !node.parameters.empty();
  });
  return last == nodes.rend() ? nullptr : &*last;
}

Parameter& Graph::add_parameter(Node& node, Parameter parameter, Initializer initialize) {
  const bool has_the_latest = !node.parameters.empty() && node.parameters.back() + 1 == parameters.size();
  starts.push_back({std::move(initialize), starts.empty() ? 0 : starts.back().layer + (has_the_latest ? 0 : 1)});
  node.parameters.push_back(parameter.id = parameters.size());
  node.wiring.learns = node.wiring.learns || is_learnt(parameter.role);
  if (!parameter.is_frozen()) {
    parameter.range = {flat_size, flat_size + parameter.size()};
    if (node.flat_range.empty()) node.flat_range.begin = flat_size;
    node.flat_range.end = flat_size = round_up(flat_size + parameter.padded_size(), kCacheLineFloats);
  }
  return parameters.emplace_back(std::move(parameter));
}

}  // namespace lockstep

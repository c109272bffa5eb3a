#include "nn/graph.hpp"

#include "core/memory.hpp"

namespace lockstep {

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

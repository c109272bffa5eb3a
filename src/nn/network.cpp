#include "nn/network.hpp"

#include "core/memory.hpp"
#include "nn/fusion.hpp"

namespace lockstep {

Network::Network(Graph graph) : graph_(std::move(graph)) { fuse_relus(graph_.nodes); }

std::size_t Network::parameter_count() const {
  std::size_t count = 0;
  for (const Parameter& parameter : parameters()) {
    if (!parameter.is_buffer) count += parameter.range.size();
  }
  return count;
}

std::vector<ParameterRun> Network::runs(bool separates_no_decay) const {
  std::vector<ParameterRun> runs;
  for (const Parameter& parameter : parameters()) {
    const Role role = parameter.role == Role::vector && !separates_no_decay ? Role::matrix : parameter.role;
    if (runs.empty() || runs.back().role != role) runs.push_back({parameter.range, role});
    // A run includes its padding, except a counter's: an update adds to each value in the run, and padding must stay 0.
    runs.back().range.end =
        role == Role::counter ? parameter.range.end : round_up(parameter.range.end, kCacheLineFloats);
  }
  return runs;
}

std::vector<std::size_t> Network::layer_starts() const {
  std::vector<std::size_t> starts;
  for (const Node& node : nodes()) {
    if (!node.parameters.empty()) starts.push_back(node.parameters.begin);
  }
  return starts;
}

void Network::initialize(std::uint64_t seed, std::span<float> weights) const {
  // Only layers with parameters are counted, so that adding dropout to a model leaves its start as it was.
  std::uint64_t learning_layers = 0;
  for (const Node& node : nodes()) {
    if (node.parameters.empty()) continue;
    node.layer->initialize(random_key(seed, RandomUse::weights).fork(learning_layers++), weights);
  }
}

}  // namespace lockstep

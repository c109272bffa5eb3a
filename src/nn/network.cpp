#include "nn/network.hpp"

#include <algorithm>

#include "core/memory.hpp"
#include "nn/fusion.hpp"
#include "nn/lora.hpp"

namespace lockstep {

Network::Network(Graph graph) : graph_(std::move(graph)) { fuse_activations(graph_.nodes); }

bool Network::has_input(std::string_view name) const { return std::ranges::count(inputs(), name, &Input::name) > 0; }

std::span<const Node> Network::layers() const {
  const Node& last = nodes().back();
  return nodes().first(nodes().size() - (last.traits.is_loss && last.parameters.empty() ? 1 : 0));
}

std::optional<Value> Network::output() const {
  const Node& last = nodes().back();
  if (!last.traits.is_loss) return Value{last.shape, nodes().size() - 1};
  return last.parameters.empty() ? std::optional(last.inputs.front()) : std::nullopt;
}

std::vector<Parameter> Network::merged_parameters() const {
  std::vector<Parameter> merged(base_parameters().begin(), base_parameters().end());
  for (const Parameter& parameter : adapter_head())
    merged.emplace_back(parameter).name = without_adapter_prefix(parameter.name);
  return merged;
}

std::size_t Network::parameter_count() const {
  std::size_t count = 0;
  for (const Parameter& parameter : parameters()) {
    if (!parameter.is_buffer) count += parameter.size();
  }
  return count;
}

std::vector<ParameterRun> Network::runs(bool separates_no_decay) const {
  std::vector<ParameterRun> runs;
  for (const Parameter& parameter : parameters()) {
    if (parameter.is_frozen()) continue;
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
    if (!node.flat_range.empty()) starts.push_back(node.flat_range.begin);
  }
  return starts;
}

std::vector<float> Network::starting_values(ParameterId id, std::uint64_t seed) const {
  std::vector<float> values(parameters()[id].size());
  const Graph::Start& start = graph_.starts[id];
  if (start.initialize) start.initialize(random_key(seed, RandomUse::weights).fork(start.layer), values);
  return values;
}

}  // namespace lockstep

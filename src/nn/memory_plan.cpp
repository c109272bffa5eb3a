#include "nn/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep {
namespace {

class SlotPool {
 public:
  explicit SlotPool(std::vector<std::size_t>& floats) : floats_(floats) {}

  // Takes the smallest free slot that fits, unless it is over kMostWaste times too large and so is better kept for a
  // larger tensor. Otherwise it grows the largest free slot that is too small, or else makes a new one.
  std::size_t take(std::size_t floats) {
    constexpr std::size_t kMaxWaste = 4;
    auto slot = free_.lower_bound(floats);
    if ((slot == free_.end() || slot->first > kMaxWaste * floats) && slot != free_.begin()) --slot;
    if (slot == free_.end() || slot->first > kMaxWaste * floats) {
      floats_.push_back(floats);
      return floats_.size() - 1;
    }
    const std::size_t index = free_.extract(slot).mapped();
    floats_[index] = std::max(floats_[index], floats);
    return index;
  }

  void give_back(std::size_t slot) {
    if (slot != MemoryPlan::kNoSlot) free_.emplace(floats_[slot], slot);
  }

 private:
  std::vector<std::size_t>& floats_;
  std::multimap<std::size_t, std::size_t> free_;
};

/// By value. One needs a gradient if its layer, or any before that, learns.
std::vector<bool> needs_gradients(std::span<const Node> nodes, Use use) {
  std::vector<bool> needs{false};
  for (const Node& node : nodes) {
    const bool after_learning = std::ranges::any_of(node.inputs, [&](const Value& input) { return needs[input.id]; });
    needs.push_back(use == Use::training && (node.wiring.learns || after_learning));
  }
  return needs;
}

// Of n nodes, node i runs forward at time i, and backward at 2n - 1 - i.
std::size_t backward_time(std::span<const Node> nodes, std::size_t i) { return 2 * nodes.size() - 1 - i; }

/// For each time, the nodes whose output is then read for the last time. The network's own output stays.
std::vector<std::vector<std::size_t>> last_reads(std::span<const Node> nodes, const std::vector<bool>& needs_gradient) {
  std::vector<std::size_t> last(nodes.size() + 1);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    const auto time_if = [&](bool backward_reads) {
      return backward_reads && needs_gradient[i + 1] ? backward_time(nodes, i) : i;
    };
    for (const Value& input : node.inputs)
      last[input.id] = std::max(last[input.id], time_if(node.traits.backward_reads_input));
    last[i + 1] = time_if(node.traits.backward_reads_output || node.wiring.after == Fused::relu);
  }
  std::vector<std::vector<std::size_t>> by_time(2 * nodes.size());
  for (std::size_t i = 0; i + 1 < nodes.size(); ++i) by_time[last[i + 1]].push_back(i);
  return by_time;
}

}  // namespace

MemoryPlan::MemoryPlan(const Network& network, Use use) : nodes(network.nodes().size()) {
  const std::span<const Node> graph = network.nodes();
  const std::vector<bool> needs_gradient = needs_gradients(graph, use);
  const std::vector<std::vector<std::size_t>> dying = last_reads(graph, needs_gradient);
  SlotPool pool(slot_floats);
  for (std::size_t i = 0; i < graph.size(); ++i) {
    scratch_floats = std::max(scratch_floats, graph[i].traits.scratch_floats);
    nodes[i].output = pool.take(graph[i].shape.size());
    if (graph[i].traits.saved_floats > 0) nodes[i].saved = pool.take(graph[i].traits.saved_floats);
    if (!needs_gradient[i + 1]) pool.give_back(nodes[i].saved);
    for (const std::size_t node : dying[i]) pool.give_back(nodes[node].output);
  }
  if (needs_gradient.back()) nodes.back().output_gradient = pool.take(network.outputs());
  for (std::size_t i = graph.size(); i-- > 0;) {
    if (!needs_gradient[i + 1]) continue;
    std::vector<std::size_t> spent{nodes[i].output_gradient, nodes[i].saved};
    for (std::size_t which = 0; which < graph[i].inputs.size(); ++which) {
      const Value& input = graph[i].inputs[which];
      if (!needs_gradient[input.id]) continue;
      const std::size_t slot = nodes[i].input_gradients[which] = pool.take(input.shape.size());
      std::size_t& total = nodes[input.id - 1].output_gradient;
      if (total != kNoSlot) spent.push_back(slot);
      if (total == kNoSlot) total = slot;
    }
    for (const std::size_t node : dying[backward_time(graph, i)]) spent.push_back(nodes[node].output);
    for (const std::size_t slot : spent) pool.give_back(slot);
  }
}

std::size_t MemoryPlan::floats_a_sample() const { return std::reduce(slot_floats.begin(), slot_floats.end()); }

}  // namespace lockstep

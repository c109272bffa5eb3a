#include "exchange/units.hpp"

#include <algorithm>
#include <utility>

#include "exchange/buckets.hpp"

namespace lockstep {
namespace {

/// Whether a unit may begin at each node. None begins within a block, since backward may compute a block again.
std::vector<bool> possible_starts(const Network& network) {
  const std::span<const Node> nodes = network.nodes();
  std::vector<std::size_t> last_of_block(network.blocks() + 1);
  for (std::size_t i = 0; i < nodes.size(); ++i) last_of_block[nodes[i].block] = i;
  std::vector<bool> starts;
  for (std::size_t i = 0, busy_until = 0; i < nodes.size(); ++i) {
    starts.push_back(i >= busy_until);
    if (nodes[i].block != 0) busy_until = std::max(busy_until, last_of_block[nodes[i].block] + 1);
  }
  return starts;
}

std::size_t padded_floats(const Parameter& parameter) {
  return round_up(bytes_of(parameter.storage, parameter.padded_size()), kCacheLineBytes) / sizeof(float);
}

void place_members(const Network& network, Units& units) {
  for (const bool is_frozen : {false, true}) {
    for (const Parameter& parameter : network.parameters()) {
      std::optional<Units::Member>& member = units.members[parameter.id];
      if (!member || parameter.is_frozen() != is_frozen) continue;
      Unit& unit = units.list[member->unit];
      member->floats = {unit.floats, unit.floats + padded_floats(parameter)};
      unit.floats = member->floats.end;
      if (!is_frozen) unit.trainable_floats = unit.floats;
    }
  }
}

void assign_slots(Units& units) {
  std::vector<Unit> largest(2);
  for (std::size_t turn = 0; Unit& unit : units.list) {
    unit.slot = unit.is_tied ? largest.size() : turn++ % 2;
    Unit& slot = unit.is_tied ? largest.emplace_back() : largest[unit.slot];
    slot.floats = std::max(slot.floats, unit.floats);
    slot.trainable_floats = std::max(slot.trainable_floats, unit.trainable_floats);
  }
  for (Units::Slot last; const Unit& slot : largest) {
    last = units.slots.emplace_back(Units::Slot{{last.weights.end, last.weights.end + slot.floats},
                                                {last.gradients.end, last.gradients.end + slot.trainable_floats}});
  }
}

}  // namespace

bool Units::would_hold(const Network& network, const Parameter& parameter) {
  return parameter.is_frozen() ? !parameter.is_transposed : parameter.range.begin >= network.sparse_floats();
}

// Nodes without parameters stay in the unit before.
Units::Units(const Network& network) : of_node(network.nodes().size()), members(network.parameters().size()) {
  const std::vector<bool> starts = possible_starts(network);
  std::size_t start = 0;
  for (std::size_t node = 0; node < of_node.size(); ++node) {
    if (starts[node]) start = node;
    of_node[node] = std::max<std::size_t>(list.size(), 1) - 1;
    for (const ParameterId id : network.nodes()[node].parameters) {
      if (members[id] || !would_hold(network, network.parameters()[id])) continue;
      if (const std::size_t first = std::exchange(start, of_node.size()); first <= node) {
        std::fill(&of_node[first], &of_node[node] + 1, list.size());
        list.emplace_back();
      }
      members[id] = Member{of_node[node]};
    }
  }
  if (list.empty()) list.emplace_back();
  for (std::size_t node = 0; node < of_node.size(); ++node) {
    for (const ParameterId id : network.nodes()[node].parameters) {
      if (const std::optional<Member>& member = members[id]; member && member->unit != of_node[node])
        list[member->unit].is_tied = true;
    }
  }
  place_members(network, *this);
  assign_slots(*this);
}

UnitShards::UnitShards(const Units& units, const Collective& collective) : buckets(units.list.size()) {
  for (const bool is_trainable : {true, false}) {
    for (std::size_t index = 0; const Unit& unit : units.list) {
      const Range whole = is_trainable ? Range{0, unit.trainable_floats} : Range{unit.trainable_floats, unit.floats};
      for (const Range bucket : cut_into_buckets({}, whole, 0, collective.max_floats())) {
        buckets[index].push_back({bucket, collective.own_part(bucket), floats, is_trainable});
        floats += buckets[index].back().own.size();
      }
      ++index;
    }
    if (is_trainable) trainable_floats = floats;
  }
}

}  // namespace lockstep

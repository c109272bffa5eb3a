#include "nn/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep {
namespace {

class SlotPool {
 public:
  explicit SlotPool(std::vector<std::size_t>& floats) : floats_(floats) {}

  // Takes the smallest free slot that fits, unless it is over `max_waste` times too large and so is better kept for a
  // larger tensor. Otherwise it grows the largest free slot that is too small, or else makes a new one.
  std::size_t take(std::size_t floats, std::size_t max_waste) {
    auto slot = free_.lower_bound(floats);
    if ((slot == free_.end() || slot->first > max_waste * floats) && slot != free_.begin()) --slot;
    if (slot == free_.end() || slot->first > max_waste * floats) {
      floats_.push_back(floats);
      return floats_.size() - 1;
    }
    const std::size_t index = free_.extract(slot).mapped();
    floats_[index] = std::max(floats_[index], floats);
    return index;
  }

  void give_back(std::size_t slot) { free_.emplace(floats_[slot], slot); }

 private:
  std::vector<std::size_t>& floats_;
  std::multimap<std::size_t, std::size_t> free_;
};

constexpr std::size_t kNone = MemoryPlan::kNoSlot;

struct Lifetime {
  std::size_t floats = 0;
  std::size_t first = 0;  ///< The instruction that writes the tensor.
  std::size_t last = 0;   ///< The last that reads it.
};

/// Follows the instructions, and numbers the tensors that they write.
class Liveness {
 public:
  Liveness(const Network& network, const Instructions& list, Storage activations)
      : network_(network),
        activations_(activations),
        nodes_(network.nodes()),
        layers_(network.layers().size()),
        latest_(nodes_.size()) {
    for (const Instruction& instruction : list)
      latest_[instruction.node].runs_backward = instruction.kind == Instruction::Kind::backward;
  }

  /// Gives tensors' numbers in place of slots.
  MemoryPlan::Slots follow(const Instruction& instruction) {
    const Node& node = nodes_[instruction.node];
    Latest& own = latest_[instruction.node];
    const bool is_backward = instruction.kind == Instruction::Kind::backward;
    MemoryPlan::Slots tensors;
    if (is_backward) {
      if (node.backward_reads_output()) tensors.output = read(own.output);
      tensors.saved = read(own.saved);
      tensors.output_gradient = read(own.gradient);
    } else {
      if (!node.traits.is_loss) tensors.output = own.output = write(floats_for({node.shape, instruction.node}));
      tensors.saved = own.saved = write(node.traits.saved_floats);
    }
    tensors.scratch = write(node.traits.scratch_floats);
    for (std::size_t which = 0; which < node.inputs.size(); ++which) {
      const Value& input = node.inputs[which];
      if (input.is_input) continue;
      Latest& source = latest_[input.index];
      if (!is_backward || node.backward_reads_input()) tensors.inputs[which] = read(source.output);
      if (!source.runs_backward || is_backward == node.traits.is_loss) continue;
      if (node.traits.can_add_input_gradient && source.gradient != kNone) {
        tensors.input_gradients[which] = read(source.gradient);
        tensors.input_write = Write::add;
        continue;
      }
      tensors.input_gradients[which] =
          shares_gradient(instruction.node, which) ? own.gradient : write(floats_for(input));
      tensors.gradient_sums[which] = read(source.gradient);
      if (source.gradient == kNone) source.gradient = tensors.input_gradients[which];
    }
    ++time_;
    return tensors;
  }

  std::size_t keep_output_of(std::size_t node) { return read(latest_[node].output); }
  std::span<const Lifetime> lifetimes() const { return lifetimes_; }

 private:
  struct Latest {
    std::size_t output = kNone;
    std::size_t saved = kNone;
    std::size_t gradient = kNone;
    bool runs_backward = false;
  };

  // An input that takes the output's gradient as its own may change it later. So a second input may take it too only if
  // its layer comes next in backward, and is done with it then. The last layer's output may be stored in another type.
  bool shares_gradient(std::size_t index, std::size_t which) const {
    const Node& node = nodes_[index];
    if (!node.traits.passes_gradient_on || index + 1 >= layers_) return false;
    if (which == 0) return true;
    const Node& before = nodes_[index - 1];
    const auto is_first_input = [&](const Value& value) {
      return !value.is_input && is_output_of(node.inputs[0], value.index);
    };
    return is_output_of(node.inputs[which], index - 1) && !is_first_input(node.inputs[which]) &&
           !before.backward_undoes_relu() && !before.traits.passes_gradient_on &&
           std::ranges::none_of(before.inputs, is_first_input);
  }

  std::size_t floats_for(const Value& value) const {
    return ceil_div(bytes_of(storage_of(value, network_, activations_), value.shape.size()), sizeof(float));
  }

  std::size_t write(std::size_t floats) {
    if (floats == 0) return kNone;
    lifetimes_.push_back({floats, time_, time_});
    return lifetimes_.size() - 1;
  }

  std::size_t read(std::size_t tensor) {
    if (tensor != kNone) lifetimes_[tensor].last = time_;
    return tensor;
  }

  const Network& network_;
  Storage activations_;
  std::span<const Node> nodes_;
  std::size_t layers_;
  std::vector<Latest> latest_;  ///< For each node.
  std::vector<Lifetime> lifetimes_;
  std::size_t time_ = 0;
};

/// Each tensor's slot. The lifetimes are in the order of their starts.
std::vector<std::size_t> assign_slots(std::span<const Lifetime> lifetimes, std::vector<std::size_t>& slot_floats) {
  constexpr std::size_t kLongLifeInstructions = 32;
  constexpr std::size_t kMaxWaste = 4;
  SlotPool pool(slot_floats);
  std::multimap<std::size_t, std::size_t> taken_until;
  std::vector<std::size_t> slots;
  for (const Lifetime& lifetime : lifetimes) {
    while (!taken_until.empty() && taken_until.begin()->first < lifetime.first)
      pool.give_back(taken_until.extract(taken_until.begin()).mapped());
    // What stays for long, such as a block's checkpoint, would keep a large slot from all the blocks that follow.
    const std::size_t max_waste = lifetime.last - lifetime.first > kLongLifeInstructions ? 1 : kMaxWaste;
    taken_until.emplace(lifetime.last, slots.emplace_back(pool.take(lifetime.floats, max_waste)));
  }
  return slots;
}

}  // namespace

Storage storage_of(const Value& value, const Network& network, Storage activations) {
  return !value.is_input && value.index + 1 < network.layers().size() ? activations : Storage::fp32;
}

std::size_t chunk_bytes(const Network& network, const Preferences& preferences, std::size_t rows) {
  std::size_t logits = 0;
  for (const Node& node : network.nodes()) {
    if (node.traits.chunk_floats == 0) continue;
    const std::size_t vocabulary = network.parameters()[node.parameters.front()].shape.front();
    const std::size_t of_all_rows = rows * node.shape.size() * round_up(vocabulary, preferences.logit_multiple);
    logits = std::max(logits, std::min(of_all_rows, node.traits.chunk_floats * preferences.chunk_factor));
  }
  return bytes_of(preferences.activations, logits);
}

MemoryPlan::MemoryPlan(const Network& network, const Instructions& list, Storage activations) {
  Liveness liveness(network, list, activations);
  for (const Instruction& instruction : list) instructions.push_back(liveness.follow(instruction));
  if (const std::optional<Value> value = network.output()) output = liveness.keep_output_of(value->index);

  const std::vector<std::size_t> slot_of = assign_slots(liveness.lifetimes(), slot_floats);
  const auto place = [&](auto&... tensors) { ((tensors = tensors == kNone ? kNoSlot : slot_of[tensors]), ...); };
  place(output);
  for (std::size_t time = 0; Slots& slots : instructions) {
    slots.ends_output_gradient =
        slots.output_gradient != kNone && liveness.lifetimes()[slots.output_gradient].last == time;
    ++time;
    place(slots.output, slots.saved, slots.scratch, slots.output_gradient);
    for (std::size_t which = 0; which < kMaxInputs; ++which)
      place(slots.inputs[which], slots.input_gradients[which], slots.gradient_sums[which]);
  }
}

std::size_t MemoryPlan::floats_a_sample() const { return std::reduce(slot_floats.begin(), slot_floats.end()); }

}  // namespace lockstep

#include "nn/scratch_plan.hpp"

#include <bit>
#include <limits>

#include "nn/workspace.hpp"

namespace lockstep {

std::size_t padded_length(std::size_t length, std::size_t multiple) {
  return round_up(length, std::max(multiple, std::bit_floor(length) / 4));
}

// It runs the layers themselves, so that no formula has to follow what the back end does.
std::size_t measure_scratch(const Network& network, const Instructions& list, Backend& backend, std::size_t rows,
                            std::size_t longest_sequence) {
  return backend.measure_scratch([&] {
    const auto floats = [&](std::size_t count) { return backend.allocate(count * sizeof(float)).floats(); };
    const auto ids = [&](std::size_t count) { return reinterpret_cast<const std::int32_t*>(floats(count).data()); };
    MemoryBudget unlimited(std::numeric_limits<double>::infinity());
    Workspace workspace(network, list, backend, rows, unlimited);
    const ParameterStore parameters(network.parameters(), ParameterStore::in_flat(floats(network.flat_size())),
                                    [&](std::size_t bytes) { return backend.allocate(bytes); });
    InputBatch batch{.rows = rows, .scored_rows = rows};
    for (const Input& input : network.inputs()) {
      const std::size_t count = rows * input.shape.size();
      batch.inputs.push_back(input.type == InputType::ids ? InputBatch::Values{.ids = ids(count)}
                                                          : InputBatch::Values{.floats = floats(count).data()});
    }

    // Adding to gradients takes more than replacing them.
    const bool trains = list.back().kind == Instruction::Kind::backward;
    const Pass pass{.backend = backend,
                    .parameters = parameters,
                    .gradients = trains ? floats(network.flat_size()).data() : nullptr,
                    .write = Write::add};
    const auto run_pass = [&] {
      PassListener nobody;
      workspace.forward(pass, batch, floats(rows * network.losses_per_sample()).data(), nobody);
      workspace.backward(pass, nobody);
    };
    if (!network.is_packed()) return run_pass();
    for (std::size_t length = 0; length < std::min(longest_sequence, rows);) {
      length = std::min(padded_length(length + 1, backend.preferences().length_multiple), rows);
      const std::size_t count = kMaxPaddedRowsPerToken * rows / length;
      const Segment segment{{0, length}, {length}};
      batch.segments = {&segment, 1};
      batch.all_segments = {length, 0, count, ids(count + 1), ids(rows)};
      run_pass();
    }
  });
}

}  // namespace lockstep

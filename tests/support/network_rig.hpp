#pragma once

#include <cmath>
#include <numeric>

#include "core/conversion.hpp"
#include "nn/workspace.hpp"
#include "support/backend_conformance.hpp"

namespace lockstep {

inline double length_of(std::span<const float> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

/// A network's seeded weights and inputs, in a back end's memory. Ids stay below `classes`.
struct NetworkRig {
  NetworkRig(BackendRig& backend_rig, const Network& built, std::size_t rows, std::size_t classes)
      : rig(backend_rig), network(built), batch{rows} {
    for (const Parameter& parameter : network.parameters()) {
      rig->upload(parameters.bytes(parameter.id), [&](std::span<std::byte> bytes) {
        Floats values = network.starting_values(parameter.id, 1);
        // A matrix of zeros would hide the gradients before it.
        if (parameter.shape.size() == 2 && values == Floats(values.size()))
          values = random_floats(values.size(), 3, 0.1F);
        narrow(values, parameter.storage, bytes.data());
      });
    }
    for (const Input& input : network.inputs()) {
      std::vector<std::int32_t> ids(rows * input.shape.size());
      for (std::size_t at = 0; at < ids.size(); ++at)
        ids[at] = static_cast<std::int32_t>(mix_bits(at + batch.inputs.size()) % classes);
      batch.inputs.push_back(
          input.type == InputType::ids
              ? InputBatch::Values{.ids = rig.put(ids).data()}
              : InputBatch::Values{.floats = rig.put(random_floats(ids.size(), 2 + batch.inputs.size())).data()});
    }
  }

  /// Forward and backward over some of the rows.
  void run(Workspace& workspace, Range rows, std::uint64_t step, Write write, LayerObserver* observer = nullptr) const {
    InputBatch part{rows.size(), batch.inputs};
    for (auto input = network.inputs().begin(); InputBatch::Values& values : part.inputs) {
      const std::size_t skipped = rows.begin * input++->shape.size();
      if (values.ids != nullptr) values.ids += skipped;
      if (values.floats != nullptr) values.floats += skipped;
    }
    const Pass pass{*rig.operator->(), parameters, gradients.data(), 7, step, rows.begin, write};
    PassListener nobody;
    workspace.forward(pass, part, losses.data(), nobody, observer);
    workspace.backward(pass, nobody, observer);
  }

  Workspace workspace(const Instructions& list) const {
    MemoryBudget unlimited(kInfinity);
    return {network, list, *rig.operator->(), batch.rows, unlimited};
  }

  /// Forward and backward over all the rows; gives the sum of their losses.
  double loss_by(const Instructions& list) const {
    Workspace space = workspace(list);
    run(space, {0, batch.rows}, 1, Write::replace);
    const Floats each = rig.get(losses);
    return std::accumulate(each.begin(), each.end(), 0.0);
  }

  /// Sets the weights to `start`, with one tensor moved along its gradient, or along ones where that is zero.
  void move_weights(const Floats& start, const Parameter& parameter, std::span<const float> gradient,
                    double distance) const {
    const double length = length_of(gradient);
    rig->upload(std::as_writable_bytes(weights), [&](std::span<std::byte> bytes) {
      auto* const moved = reinterpret_cast<float*>(bytes.data());
      std::ranges::copy(start, moved);
      for (std::size_t i = 0; i < gradient.size(); ++i)
        moved[parameter.range.begin + i] += static_cast<float>(distance * (length > 0 ? gradient[i] / length : 1));
    });
  }

  BackendRig& rig;
  const Network& network;
  InputBatch batch;
  std::span<float> weights = rig.put(Floats(network.flat_size()));
  std::span<float> gradients = rig.put(Floats(network.flat_size()));
  std::span<float> losses = rig.put(Floats(batch.rows * network.losses_per_sample()));
  ParameterStore parameters{network.parameters(), ParameterStore::in_flat(weights),
                            [this](std::size_t bytes) { return rig->allocate(bytes); }};
};

}  // namespace lockstep

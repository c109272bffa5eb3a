#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/tensor.hpp"
#include "core/memory.hpp"
#include "core/parameter.hpp"

namespace lockstep {

/// Where each parameter's values lie. Those that change are fp32, in the flat buffer that the ranks exchange. Frozen
/// ones lie apart, each in its own storage.
class ParameterStore {
 public:
  using Allocate = std::function<Buffer(std::size_t bytes)>;

  /// `flat` must outlive the store. `allocate` gives the memory for what is frozen.
  ParameterStore(std::span<const Parameter> parameters, std::span<float> flat, const Allocate& allocate);

  static std::size_t frozen_bytes(std::span<const Parameter> parameters);

  /// With a row for each index of the parameter's first axis.
  Matrix values(ParameterId id) const { return views_[id]; }
  std::span<std::byte> bytes(ParameterId id) const {
    return {reinterpret_cast<std::byte*>(views_[id].data), bytes_of(views_[id].storage, views_[id].size())};
  }

 private:
  std::vector<Buffer> frozen_;
  std::vector<Matrix> views_;
};

}  // namespace lockstep

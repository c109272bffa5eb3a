#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "backend/tensor.hpp"
#include "core/memory.hpp"
#include "core/parameter.hpp"

namespace lockstep {

/// Where a pass finds each parameter. Those that change are fp32, and lie where the exchange has them. Frozen ones keep
/// their own storage.
class ParameterStore {
 public:
  struct Place {
    float* values = nullptr;
    std::size_t gradient_offset = 0;  ///< From `Pass::gradients`.
  };

  /// Gives nothing for a frozen parameter that the store is to keep itself.
  using Locate = std::function<std::optional<Place>(const Parameter&)>;
  using Allocate = std::function<Buffer(std::size_t bytes)>;

  ParameterStore(std::span<const Parameter> parameters, const Locate& locate, const Allocate& allocate);

  /// For weights and gradients that each lie in a whole flat buffer.
  static Locate in_flat(std::span<float> weights);

  static std::size_t frozen_bytes(std::span<const Parameter> parameters);

  std::size_t gradient_offset(ParameterId id) const { return gradient_offsets_[id]; }

  /// With a row for each index of the parameter's first axis.
  Matrix values(ParameterId id) const { return views_[id]; }
  std::span<std::byte> bytes(ParameterId id) const {
    return {reinterpret_cast<std::byte*>(views_[id].data), bytes_of(views_[id].storage, views_[id].size())};
  }

 private:
  std::vector<Buffer> frozen_;
  std::vector<Matrix> views_;
  std::vector<std::size_t> gradient_offsets_;
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "core/range.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

double weight_decay_of(const OptimizerOptions& options);

/// Updates the runs of the parameters that this rank owns, and keeps state for those alone.
class Optimizer {
 public:
  Optimizer(const OptimizerOptions& options, std::vector<Range> owned, Backend& backend, MemoryBudget& memory);

  /// `weights` and `gradients` are whole flat buffers. Steps count from 0.
  void update(std::uint64_t step, double learning_rate, const Gate* gate, std::span<float> weights,
              std::span<const float> gradients);

 private:
  UpdateRule rule_at(std::uint64_t step, double learning_rate) const;

  OptimizerOptions options_;
  UpdateKind kind_;
  std::vector<Range> owned_;
  Backend& backend_;
  std::vector<Buffer> moments_;  ///< Each holds the owned runs end to end.
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "core/parameter.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

class SparseGradient;

double weight_decay_of(const OptimizerOptions& options);

/// Updates the runs of the parameters that this rank owns, and keeps state for those alone.
class Optimizer {
 public:
  /// `runs` say how each part of the flat buffer is treated. Weight decay passes over the vectors among them.
  Optimizer(const OptimizerOptions& options, std::span<const ParameterRun> runs, std::span<const Range> owned,
            Backend& backend, MemoryBudget& memory);

  /// `weights` and `gradients` are whole flat buffers. Steps count from 0.
  /// A `sparse` gradient stands in for its tensor's, whose other weights and their state stay as they are. It needs
  /// all weights to be owned, and on the host.
  void update(std::uint64_t step, double learning_rate, const Gate* gate, std::span<float> weights,
              std::span<const float> gradients, const SparseGradient* sparse = nullptr);

  /// Moves batch norm's running statistics towards those of a step, which are sums over `samples`.
  void update_statistics(std::size_t samples, const Gate* gate, std::span<float> weights, std::span<const float> sums);

  /// The names of its kinds of state, which checkpoints hold, and each one's values: the owned runs, end to end.
  std::span<const std::string_view> state_names() const;
  std::span<float> state(std::size_t kind) const { return moments_[kind].floats(); }

 private:
  /// Owned parameters of one role.
  struct Segment : ParameterRun {
    std::size_t state_offset = 0;
  };

  UpdateRule rule_at(std::uint64_t step, double learning_rate) const;
  void update_sparse(const UpdateRule& rule, const Gate* gate, std::span<float> weights,
                     const SparseGradient& gradient);

  OptimizerOptions options_;
  UpdateKind kind_;
  std::vector<Segment> segments_;
  Backend& backend_;
  std::vector<Buffer> moments_;  ///< Each holds the owned runs end to end.
};

}  // namespace lockstep

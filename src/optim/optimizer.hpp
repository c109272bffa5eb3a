#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "core/named_state.hpp"
#include "core/parameter.hpp"
#include "core/sparse_gradient.hpp"
#include "lockstep/optimizer_options.hpp"

namespace lockstep {

double weight_decay_of(const OptimizerOptions& options);

/// Updates the runs of the parameters that this rank owns, and keeps state for those alone.
class Optimizer {
 public:
  /// `runs` say how each part of the flat buffer is treated. Weight decay passes over the vectors among them. The
  /// first `sparse_floats` are of sparse tensors. Those need all weights to be owned, and on the host.
  Optimizer(const OptimizerOptions& options, std::span<const ParameterRun> runs, std::span<const Range> owned,
            Backend& backend, MemoryBudget& memory, std::size_t sparse_floats = 0);

  /// `weights` and `gradients` are whole flat buffers. Steps count from 0.
  /// A `sparse` gradient stands in for its tensor's, whose other weights and their state stay as they are.
  void update(std::uint64_t step, double learning_rate, const GradientScaling* scaling, std::span<float> weights,
              std::span<const float> gradients, std::span<const SparseGradient> sparse = {});

  /// Moves batch norm's running statistics towards those of a step, which are sums over `samples`.
  void update_statistics(std::size_t samples, const GradientScaling* scaling, std::span<float> weights,
                         std::span<const float> sums);

  std::vector<NamedState> state() const;

 private:
  /// Owned parameters of one role.
  struct Segment : ParameterRun {
    std::size_t state_offset = 0;
  };

  std::span<const std::string_view> state_names() const;
  UpdateRule rule_at(std::uint64_t step, double learning_rate) const;

  OptimizerOptions options_;
  UpdateKind kind_;
  std::vector<Segment> segments_;
  Backend& backend_;
  std::vector<Range> dense_;     ///< The owned runs, but for the sparse tensors.
  std::vector<Buffer> moments_;  ///< Each holds those end to end.
  std::size_t sparse_floats_;
  Buffer sparse_moments_;  ///< A weight's lie side by side, since each cache line that a step touches is a miss.
};

}  // namespace lockstep

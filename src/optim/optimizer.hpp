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

/// What it keeps for each weight. The names are PyTorch's, where that has the optimizer.
std::span<const std::string_view> state_names_of(const OptimizerOptions& options);

/// Updates the runs of the parameters that this rank owns, and keeps state for those alone.
class Optimizer {
 public:
  /// `runs` say how each part of the flat buffer is treated. Weight decay passes over the vectors among them.
  /// `sparse_weights` are on the host, at the start of the flat buffer, and not among the `owned`.
  Optimizer(const OptimizerOptions& options, std::span<const ParameterRun> runs, std::span<const OwnedRun> owned,
            Backend& backend, std::span<float> sparse_weights = {});

  /// `owned` has the same ranges as at first. Steps count from 0.
  /// The weights that a `sparse` gradient does not touch stay as they are, and so does their state.
  void update(std::uint64_t step, double learning_rate, const GradientScaling* scaling, std::span<const OwnedRun> owned,
              std::span<const SparseGradient> sparse = {});

  /// Moves batch norm's running statistics towards those of a step, which are sums over `samples`.
  void update_statistics(std::size_t samples, const GradientScaling* scaling, std::span<const OwnedRun> owned);

  std::vector<NamedState> state() const;

 private:
  /// Owned parameters of one role.
  struct Segment : ParameterRun {
    std::size_t owned_run = 0;
    std::size_t state_offset = 0;

    std::span<float> weights(std::span<const OwnedRun> owned) const {
      return {owned[owned_run].weights + (range.begin - owned[owned_run].range.begin), range.size()};
    }
    const float* gradients(std::span<const OwnedRun> owned) const {
      return owned[owned_run].gradients + (range.begin - owned[owned_run].range.begin);
    }
  };

  UpdateRule rule_at(std::uint64_t step, double learning_rate) const;

  OptimizerOptions options_;
  UpdateKind kind_;
  std::vector<Segment> segments_;
  Backend& backend_;
  std::vector<Range> dense_;     ///< The owned runs.
  std::vector<Buffer> moments_;  ///< One for each kind of state, with the owned runs end to end.
  std::span<float> sparse_weights_;
  Buffer sparse_moments_;  ///< A weight's lie side by side, since each cache line that a step touches is a miss.
};

}  // namespace lockstep

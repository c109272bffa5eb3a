#pragma once

// Runs that are valid, but probably not what the user meant. Each warning names the option that helps.

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Of classes that look like quantities, and of outputs that no class needs. All ranks call it together.
void warn_of_labels(const Model& model, const Samples& samples, const ProblemOptions& options);

void warn_of_unscaled_bytes(const Model& model, const Samples& samples, const ProblemOptions& options);

/// For a model that was trained on bytes, and images in floats.
void refuse_scaling_twice(const Model& model, const Samples& samples, const ProblemOptions& options);

/// The evaluation losses of a run.
class LossHistory {
 public:
  void add(std::uint64_t steps, double loss) { points_.push_back({steps, loss}); }

  /// Whether more steps would clearly have helped.
  bool is_falling_fast() const;

  /// The steps of the lowest loss, if the latest few have all been clearly higher.
  std::optional<std::uint64_t> rising_since() const;

 private:
  struct Point {
    std::uint64_t steps;
    double loss;
  };
  std::vector<Point> points_;
};

}  // namespace lockstep

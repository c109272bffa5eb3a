#pragma once

#include <span>
#include <vector>

#include "data/dataset.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// How stored features become a model's inputs. It is saved with the model.
struct Normalization {
  Normalize kind = Normalize::none;  ///< Never `automatic`.
  std::vector<float> mean;           ///< One for each feature if `standard`, and otherwise empty.
  std::vector<float> deviation;      ///< Likewise. 1 for a constant feature.

  /// In place, on whole rows. `bytes` gives exactly x / 255, and `standard` (x - mean) / deviation.
  void apply(std::span<float> rows) const;
};

/// The same on every rank and any rank count.
Normalization fit_normalization(Normalize requested, const Dataset& data, Monitor& monitor);

/// What would standardise the labels, which are finite.
Normalization measure_labels(const Dataset& data, Monitor& monitor);

}  // namespace lockstep

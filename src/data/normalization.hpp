#pragma once

#include <span>
#include <vector>

#include "data/dataset.hpp"
#include "lockstep/choices.hpp"

namespace lockstep {

/// Each channel's, for pixels that have been divided by 255.
struct UnitPixelFigures {
  std::vector<double> mean;
  std::vector<double> stddev;
};

/// How stored features become a model's inputs. It is saved with the model.
struct Normalization {
  Normalize kind = Normalize::none;  ///< Never `automatic`.
  std::vector<double> mean;          ///< If `standard`, one for each feature or channel, and otherwise empty.
  std::vector<float> stddev;         ///< One for each mean. 1 for a constant feature.
  bool in_doubles = false;           ///< For features far from 0, such as times. Otherwise each mean is a float.
  bool is_of_unit_pixels = false;    ///< The figures are for pixels from 0 to 1, as a pretrained model has them.

  /// With figures for what `schema` holds.
  Normalization for_data(const Schema& schema) const;

  /// As timm and transformers would do the same.
  UnitPixelFigures for_unit_pixels(std::size_t channels) const;

  /// Writes one row of inputs for each id.
  void gather(const Dataset& data, std::span<const RowId> ids, std::span<float> inputs) const;

  /// In place, on whole rows. `bytes` gives exactly x / 255, and `standard` (x - mean) / deviation.
  void apply(std::span<float> rows) const;
};

/// What `requested` comes to on this data, without a look at its values.
Normalize resolve_normalize(Normalize requested, const Schema& schema);

/// The same on every rank and any rank count. A category's indicators and a date's cycles stay as they are.
Normalization fit_normalization(Normalize requested, const Dataset& data, Monitor& monitor);

/// What would standardise the labels, which are finite.
Normalization measure_labels(const Dataset& data, Monitor& monitor);

}  // namespace lockstep

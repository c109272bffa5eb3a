#pragma once

#include <memory>
#include <span>

#include "backend/backend.hpp"
#include "backend/row_gatherer.hpp"
#include "data/dataset.hpp"

namespace lockstep {

class Samples;

/// A whole data set in a device's memory, so that a step sends only its rows' ids.
class ResidentSamples {
 public:
  /// Null if the back end works in the host's memory, or has no room.
  static std::unique_ptr<ResidentSamples> make(const Samples& samples, Backend& backend, std::size_t most_rows);

  ResidentSamples(const Samples& samples, Backend& backend, RowGatherer& gatherer, std::size_t most_rows);

  void gather(std::span<const RowId> rows, Matrix inputs, Matrix targets);

 private:
  Backend& backend_;
  RowGatherer& gatherer_;
  Buffer inputs_;
  Buffer targets_;
  Buffer rows_;
};

}  // namespace lockstep

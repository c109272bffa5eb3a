#pragma once

#include <memory>
#include <span>

#include "backend/backend.hpp"
#include "backend/batch_assembler.hpp"
#include "data/dataset.hpp"

namespace lockstep {

class Samples;

/// A run of a data set's rows in a device's memory, so that a step sends only its rows' ids.
class ResidentSamples {
 public:
  /// Null if the back end works in the host's memory, or has no room.
  static std::unique_ptr<ResidentSamples> make(const Samples& samples, Range kept, Backend& backend,
                                               std::size_t max_rows);

  ResidentSamples(const Samples& samples, Range kept, Backend& backend, BatchAssembler& assembler,
                  std::size_t max_rows);

  void gather(std::span<const RowId> rows, Matrix inputs, Matrix targets);

 private:
  Backend& backend_;
  BatchAssembler& assembler_;
  RowId first_;
  Buffer inputs_;
  Buffer targets_;
  Buffer rows_;
};

}  // namespace lockstep

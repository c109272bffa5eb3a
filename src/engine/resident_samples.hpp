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
  /// Null if the back end works in the host's memory, or no rows are to be kept.
  static std::unique_ptr<ResidentSamples> make(std::span<const Input> inputs, const Samples& samples, Range kept,
                                               Backend& backend, std::size_t max_rows);

  ResidentSamples(std::span<const Input> inputs, const Samples& samples, Range kept, Backend& backend,
                  BatchAssembler& assembler, std::size_t max_rows);

  void choose(std::span<const RowId> rows);
  /// Writes the chosen rows' values of an input. Ids travel as the bits of floats.
  void gather(std::size_t input, Matrix values);

 private:
  Backend& backend_;
  BatchAssembler& assembler_;
  RowId first_;
  std::vector<Buffer> tables_;  ///< For each input.
  Buffer rows_;
};

}  // namespace lockstep

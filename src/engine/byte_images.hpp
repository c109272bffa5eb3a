#pragma once

#include <memory>
#include <span>

#include "backend/backend.hpp"
#include "backend/batch_assembler.hpp"
#include "data/dataset.hpp"

namespace lockstep {

class Samples;
struct BatchAugmentation;

/// Sends images to a device as bytes, a quarter of their size as floats, and has it augment and normalise them.
class ByteImages {
 public:
  /// Null if the back end works in the host's memory, or the samples are not images of bytes.
  static std::unique_ptr<ByteImages> make(const Samples& samples, Backend& backend, std::size_t max_rows);

  ByteImages(const Samples& samples, Backend& backend, BatchAssembler& assembler, std::size_t max_rows);

  void load(std::span<const RowId> rows, const BatchAugmentation& batch_augmentation, Matrix inputs);

 private:
  const Dataset& data_;
  Backend& backend_;
  BatchAssembler& assembler_;
  Buffer bytes_;
  Buffer moves_;
  Buffer means_;
  Buffer stddevs_;
};

}  // namespace lockstep

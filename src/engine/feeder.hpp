#pragma once

#include <memory>
#include <vector>

#include "engine/byte_images.hpp"
#include "engine/resident_samples.hpp"
#include "engine/samples.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// Brings the values of a network's inputs to the back end, for up to `max_rows` rows at a time.
class Feeder {
 public:
  /// `reused` are rows that will be loaded again and again, so a device may keep them in its memory. Unless that range
  /// is empty, no other rows may be loaded.
  Feeder(const Network& network, const Samples& samples, Range reused, Backend& backend, std::size_t max_rows,
         MemoryBudget& memory);

  /// The result holds until the next call.
  const InputBatch& load(std::span<const RowId> rows, const BatchAugmentation& batch_augmentation = {});

 private:
  std::span<const Input> inputs_;
  const Samples& samples_;
  Range reused_;
  std::size_t max_rows_;
  Backend& backend_;
  std::vector<Buffer> buffers_;  ///< For each input.
  SparseRows sparse_features_;
  InputBatch batch_;
  bool first_load_ = true;
  std::unique_ptr<ResidentSamples> resident_;  ///< Null if the rows come from the host.
  std::unique_ptr<ByteImages> byte_images_;    ///< Null if the features come as floats.
};

}  // namespace lockstep

#pragma once

#include "data/text/merges.hpp"
#include "engine/byte_images.hpp"
#include "engine/resident_samples.hpp"
#include "engine/samples.hpp"

namespace lockstep {

struct LoadedRows {
  ConstMatrix inputs;  ///< Only their shape, if they are sparse or tokens.
  const SparseRows* sparse_inputs = nullptr;
  op::Targets targets;
  const TokenId* tokens = nullptr;
  const std::int32_t* embedded = nullptr;
};

/// Brings rows to the back end, up to `max_rows` at a time.
class Feeder {
 public:
  /// `reused` are rows that will be loaded again and again, so a device may keep them in its memory. Unless that range
  /// is empty, no other rows may be loaded.
  Feeder(const Samples& samples, Range reused, Backend& backend, std::size_t max_rows, MemoryBudget& memory);

  /// The result holds until the next call.
  LoadedRows load(std::span<const RowId> rows, const BatchAugmentation& batch_augmentation = {});

 private:
  LoadedRows load_tokens(std::span<const RowId> rows, std::size_t shift);

  const Samples& samples_;
  Range reused_;
  std::size_t max_rows_;
  Backend& backend_;
  Buffer inputs_;
  SparseRows sparse_inputs_;
  std::vector<std::int32_t> embedded_;
  Buffer targets_;
  bool first_load_ = true;
  std::unique_ptr<ResidentSamples> resident_;  ///< Null if the rows come from the host.
  std::unique_ptr<ByteImages> byte_images_;    ///< Null if they come as floats.
};

}  // namespace lockstep

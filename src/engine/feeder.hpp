#pragma once

#include <memory>
#include <span>

#include "engine/samples.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// What a workspace computes at once, out of the samples that a `Feeder` has cut up.
struct MicroBatch {
  Range samples;                  ///< That it holds, whole or in part.
  Range losses;                   ///< Among those of all the samples, in order.
  std::size_t tokens = 0;         ///< For a language model.
  Range sequences;                ///< For conversations, among those of all the samples.
  bool continues_sample = false;  ///< An earlier one has some of its first sample's sequences.
};

struct FeederLimits {
  std::size_t samples = 1;         ///< That are cut up together.
  NormGroups groups;               ///< Where they may be cut.
  std::size_t groups_at_once = 1;  ///< In a micro-batch.
  std::size_t tokens_at_once = 0;  ///< In a micro-batch of conversations, unless one sequence has more.
  /// Rows that a device is to keep in its memory, if they never vary. Unless this is empty, no others may be loaded.
  Range reused;
};

/// Cuts samples into micro-batches, and brings the values of a network's inputs to the back end.
class Feeder {
 public:
  virtual ~Feeder() = default;

  /// Of an `InputBatch`.
  virtual std::size_t max_rows() const = 0;
  /// The floats that the losses of the samples in one `cut` need, with the zeros that padding writes behind them.
  virtual std::size_t max_losses() const = 0;

  /// `rows` and the result must last through the calls of `load`. There is always one micro-batch, which may be empty.
  virtual std::span<const MicroBatch> cut(std::span<const RowId> rows) = 0;

  /// The result holds until the next call.
  virtual const InputBatch& load(const MicroBatch& micro_batch, const BatchAugmentation& batch_augmentation) = 0;
};

std::unique_ptr<Feeder> make_feeder(const Network& network, const Samples& samples, const FeederLimits& limits,
                                    Backend& backend, MemoryBudget& memory);

}  // namespace lockstep

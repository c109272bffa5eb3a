#pragma once

#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// How a run fits into memory.
struct MemoryChoices {
  std::size_t micro_batch_size = 1;  ///< The most samples to compute at once.
  bool checkpoints_activations = false;
  std::size_t micro_batch_tokens = 0;  ///< For conversations, the most tokens at once, unless one sequence has more.
  std::size_t workers = 1;             ///< That compute pieces of a batch side by side.
  bool takes_snapshot = true;          ///< A checkpoint is copied in memory, and written while training continues.
  ExchangeOptions exchange;
  bool keeps_data_on_gpu = false;
  std::size_t scratch_bytes = 0;  ///< That a GPU needs with these choices.
};

/// What one thing takes of a rank's memory, in bytes.
struct Need {
  std::string_view what;
  double own = 0;
  double shared = 0;   ///< Its host has it once.
  double visited = 0;  ///< Pages of files or of other ranks. They are in its resident set, but cost the host no more.
  bool is_on_gpu = false;

  double resident() const { return own + shared + visited; }
};

/// Predicts the peak of a rank's memory, for any choices, before the model is allocated.
class MemoryNeeds {
 public:
  struct Run {
    const Model& model;
    const Samples& samples;
    const Samples* eval_samples;
    const TrainOptions& options;
    double mapped_data_bytes;  ///< What the run may read of files that are mapped.
  };

  /// It measures what the process holds already.
  explicit MemoryNeeds(const Run& run);

  /// `rows` are computed at once: a packed network's tokens, or else samples.
  std::vector<Need> of(const MemoryChoices& choices, std::size_t rows, std::size_t ranks) const;

  /// For each of those rows.
  double row_bytes(bool checkpoints_activations) const { return passes_.at(checkpoints_activations ? 1 : 0).row_bytes; }

  /// What a GPU's operations need beside their operands, in training or in evaluation.
  std::size_t scratch_bytes(bool checkpoints_activations, std::size_t rows) const;

  /// For `keeps_data_on_gpu`.
  Need resident_data() const;

  /// Of the data's files. No limit counts them, since the kernel takes them back when memory is short.
  double reclaimable_bytes() const { return run_.mapped_data_bytes; }

  /// Of the process so far.
  double peak_bytes() const { return resident_.peak; }

 private:
  struct PassBytes {
    Instructions instructions;
    std::vector<std::size_t> slot_floats;
    double row_bytes = 0;
    double fixed_bytes = 0;
  };

  /// The model's bytes, by what a placement does with them.
  struct Sizes {
    double dense = 0;
    double sparse = 0;
    double frozen = 0;
    double frozen_in_units = 0;
    double frozen_in_fp32 = 0;
    double frozen_saved = 0;
    double weight_slots = 0;
    double gradient_slots = 0;
    double gradient_layouts = 0;  ///< A slot counts for each size of unit, since each is cut into other parts.
    double largest_tensor = 0;
    double largest_transposed = 0;
  };

  static Sizes sizes_of(const Network& network);
  PassBytes pass_bytes(bool checkpoints_activations) const;
  Need program(const MemoryChoices& choices, double ranks) const;
  Need weights(const ExchangeOptions& exchange, double ranks) const;
  Need gradients(const ExchangeOptions& exchange, std::size_t ranks) const;
  Need gpu_buffers(const MemoryChoices& choices, std::size_t rows) const;
  Need saving(const MemoryChoices& choices, double ranks) const;

  Run run_;
  const Engine& engine_;
  std::optional<DeviceShare> gpu_;
  ResidentMemory resident_;
  Sizes sizes_;
  std::array<PassBytes, 2> passes_;  ///< Without activation checkpointing, and with it.
  double evaluation_bytes_;
  std::size_t evaluation_scratch_bytes_;
  mutable std::map<std::pair<bool, std::size_t>, std::size_t> measured_scratch_bytes_;
};

}  // namespace lockstep

#pragma once

#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// How a rank fits its slice of a batch into memory.
struct MemoryChoices {
  std::size_t micro_batch_size = 1;  ///< The most samples to compute at once.
  bool checkpoints_activations = false;
  std::size_t micro_batch_tokens = 0;  ///< For conversations, the most tokens at once, unless one sequence has more.
};

/// `stored_size` is a checkpoint's micro-batch size, or 0. The size never depends on activation checkpointing, since it
/// shapes the result's last bits.
MemoryChoices choose_memory(const Model& model, const Samples& samples, const TrainOptions& options,
                            std::size_t stored_size);

}  // namespace lockstep

#pragma once

#include "engine/feeder.hpp"

namespace lockstep {

/// For conversations, whose sequences it lays end to end. Only a device that wants few shapes gets any padding.
std::unique_ptr<Feeder> make_packing_feeder(const Network& network, const Samples& samples, const FeederLimits& limits,
                                            Backend& backend, MemoryBudget& memory);

/// The rows of a batch that the longest sequence takes.
std::size_t rows_of_longest_sequence(const Samples& samples);

}  // namespace lockstep

#pragma once

#include "exchange/placement.hpp"

namespace lockstep {

/// Gives the same bits on any number of ranks. A batch is cut into `pieces`, the ranks share those out, and their
/// gradients are added in one fixed order. Every rank gets the whole sum. For a back end on the host.
std::unique_ptr<Reducer> make_ordered_reducer(const PlacementParts& parts, std::size_t sums_bytes, std::size_t pieces,
                                              int threads);

}  // namespace lockstep

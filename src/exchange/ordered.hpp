#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "cluster/runtime.hpp"
#include "exchange/exchange.hpp"

namespace lockstep {

/// Gives the same bits on any number of ranks. A batch is cut into `pieces`, the ranks share those out, and their
/// gradients are added in one fixed order. Every rank then makes the whole update. For a back end on the host.
std::unique_ptr<Exchange> make_ordered_exchange(Runtime& runtime, const Network& network, std::size_t times,
                                                std::size_t pieces, int threads, Backend& backend,
                                                MemoryBudget& memory);

}  // namespace lockstep

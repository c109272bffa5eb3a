#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "comm/collective.hpp"
#include "exchange/exchange.hpp"

namespace lockstep {

/// Every rank holds all weights, gets the sum of all gradients, and makes the same update.
/// A step sends one message; or, if the collective overlaps and the model is large, buckets as backward completes them.
std::unique_ptr<Exchange> make_replicated_exchange(const Network& network, std::size_t times, Backend& backend,
                                                   Collective& collective, MemoryBudget& memory);

}  // namespace lockstep

#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "comm/collective.hpp"
#include "exchange/exchange.hpp"

namespace lockstep {

/// Every rank holds all weights, gets the sum of all gradients, and makes the same update. One message a step.
std::unique_ptr<Exchange> make_replicated_exchange(std::size_t flat_size, Backend& backend, Collective& collective,
                                                   MemoryBudget& memory);

}  // namespace lockstep

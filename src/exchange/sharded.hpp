#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "comm/collective.hpp"
#include "exchange/exchange.hpp"

namespace lockstep {

/// Each rank sums, updates and publishes its own part of every bucket, as a parameter server's shard would. Gradients
/// leave during the backward pass, and weights arrive during the next forward pass.
/// Null, on all ranks, if the transport cannot shard.
std::unique_ptr<Exchange> make_sharded_exchange(const Network& network, std::size_t times, Backend& backend,
                                                Collective& collective, MemoryBudget& memory);

}  // namespace lockstep

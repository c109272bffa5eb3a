#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "cluster/runtime.hpp"
#include "comm/collective.hpp"
#include "exchange/exchange.hpp"

namespace lockstep {

/// For a network with sparse tensors, on the host. Every rank holds all weights and makes the same update. Of those
/// tensors, ranks send only the gradients of the rows that their samples touch; the rest is all-reduced.
std::unique_ptr<Exchange> make_sparse_exchange(Runtime& runtime, const Network& network, std::size_t times,
                                               Backend& backend, Collective& collective, MemoryBudget& memory);

}  // namespace lockstep

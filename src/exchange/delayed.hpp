#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "comm/collective.hpp"
#include "exchange/exchange.hpp"

namespace lockstep {

inline constexpr std::string_view kStalenessNeedsDenseGradients =
    "--staleness is for dense gradients, and those of LIBSVM data and embedded columns are sparse; try --balance";

/// Replicated, but a step's gradients are summed while the next `delay` steps are computed, and applied after those.
std::unique_ptr<Exchange> make_delayed_exchange(const Network& network, std::size_t times, std::size_t delay,
                                                Backend& backend, Collective& collective, MemoryBudget& memory);

}  // namespace lockstep

#pragma once

#include <cstdint>

#include "engine/engine.hpp"

namespace lockstep {

/// Runs `reduction` on inputs with a known answer, and counts the elements that this rank got wrong.
std::uint64_t count_wrong_elements(const Engine& engine, const Reduction& reduction);

/// Fails on all ranks unless the engine's transport adds correctly.
void check_transport(const Engine& engine);

}  // namespace lockstep

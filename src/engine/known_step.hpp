#pragma once

#include <functional>
#include <string>

#include "backend/backend.hpp"

namespace lockstep {

/// Runs one small training step on `backend` and on the CPU, and says how they differ. Empty if they agree.
std::string check_known_step(Backend& backend, Precision precision, const std::function<void(Request)>& wait);

}  // namespace lockstep

#pragma once

#include <filesystem>

#include "core/json.hpp"

namespace lockstep {

/// How the job in a run's folder stands, as `lockstep status --json` prints it. It changes nothing there.
Json read_run_status(const std::filesystem::path& folder);

}  // namespace lockstep

#pragma once

#include <filesystem>

#include "lockstep/job.hpp"

namespace lockstep {

// All ranks call these together. Rank 0 writes the file.

/// Finds out now, not at the end, whether the file can be written.
void start_trace(Job& job, const std::filesystem::path& path);
void write_trace(Job& job, const std::filesystem::path& path);

}  // namespace lockstep

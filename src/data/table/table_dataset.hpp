#pragma once

#include <span>

#include "data/dataset.hpp"

namespace lockstep {

/// CSV and TSV files.
std::unique_ptr<Dataset> open_tables(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                                     Monitor& monitor);

}  // namespace lockstep

#pragma once

#include <span>

#include "data/dataset.hpp"

namespace lockstep {

/// CSV, TSV or Parquet files.
std::unique_ptr<Dataset> open_tables(const DataSource& source, DataFormat format, std::span<const std::string> files,
                                     MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep

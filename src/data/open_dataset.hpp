#pragma once

#include "data/dataset.hpp"

namespace lockstep {

/// Chooses the reader, by the name of the data and by what is there.
std::unique_ptr<Dataset> open_dataset(const DataSource& source, MemoryBudget& memory, Monitor& monitor);

/// Whether `data` is a folder that holds test samples too, to be evaluated on without being asked.
bool has_test_split(const std::string& data, bool is_legacy, Monitor& monitor);

}  // namespace lockstep

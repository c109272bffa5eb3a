#pragma once

#include <memory>
#include <string>

#include "data/array.hpp"
#include "data/dataset.hpp"

namespace lockstep {

/// Pairs features with labels, and fills in the sizes in `schema`. Refuses row counts that differ.
std::unique_ptr<Dataset> make_array_dataset(Schema schema, Array features, Array labels);

/// Reads two files, each IDX or .npy, as told by its first bytes.
std::unique_ptr<Dataset> open_array_files(const DataSource& source, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep

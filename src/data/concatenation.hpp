#pragma once

#include <memory>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

/// The rows of `parts`, one after another, under the names in `source`. Refuses parts of different widths.
std::unique_ptr<Dataset> concatenate(std::vector<std::unique_ptr<Dataset>> parts, const DataSource& source);

}  // namespace lockstep

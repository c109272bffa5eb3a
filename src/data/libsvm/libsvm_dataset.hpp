#pragma once

#include <span>
#include <string>

#include "data/dataset.hpp"

namespace lockstep {

std::unique_ptr<Dataset> open_libsvm(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                                     Monitor& monitor);

}  // namespace lockstep

#pragma once

#include "data/dataset.hpp"
#include "lockstep/extensions.hpp"

namespace lockstep {

/// The program's own data that "@name" stands for.
std::unique_ptr<Dataset> open_custom_data(const std::string& name, const Extensions& extensions);

}  // namespace lockstep

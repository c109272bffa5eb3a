#pragma once

#include "core/input_file.hpp"
#include "data/array.hpp"

namespace lockstep {

bool is_npy(InputFile& file);

/// Leaves `file` at the first element.
ArrayLayout read_npy_header(InputFile& file);

}  // namespace lockstep

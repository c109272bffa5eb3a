#pragma once

#include <span>
#include "core/input_file.hpp"
#include "data/array.hpp"

namespace lockstep {

bool is_npy(InputFile& file);

/// Leaves `file` at the first element.
ArrayLayout read_npy_header(InputFile& file);

/// For a file to write. `type` is numpy's, such as "<f4". Its length is always the same.
/// NumPy reads the header as a Python literal, and so passes over a `comment` of up to 40 characters.
std::string npy_header(std::string_view type, std::uint64_t rows, std::span<const std::size_t> axes,
                       std::string_view comment = "");

}  // namespace lockstep

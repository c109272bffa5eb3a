#pragma once

#include <span>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/tile_kernel.hpp"

namespace lockstep {

/// A matmul whose right factor is in 16 bits, and whose left is not transposed. It widens one block at a time into
/// `packed`, which holds 64K floats, and sums in fp32.
void multiply_widening(const Matmul& matmul, const TileKernel& kernel, std::span<float> packed);

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/host_device.hpp"

namespace lockstep::op {

/// How the rows fall into sequences.
struct Sequences {
  std::size_t length = 1;
  std::size_t first_position = 0;  ///< Above 0 only for one sequence that continues from a KV cache.

  LOCKSTEP_HOST_DEVICE std::size_t position(std::size_t row) const { return first_position + row % length; }
};

/// Which row of a table each token takes: that of its id, or with null `ids`, that of its position. It must have one.
struct Lookup {
  const std::int32_t* ids = nullptr;
  Sequences sequences;

  LOCKSTEP_HOST_DEVICE std::size_t entry(std::size_t row) const {
    return ids == nullptr ? sequences.position(row) : static_cast<std::size_t>(ids[row]);
  }
};

}  // namespace lockstep::op

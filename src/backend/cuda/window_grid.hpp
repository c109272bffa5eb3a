#pragma once

#include "backend/cuda/operations.hpp"

namespace lockstep {

inline WindowGrid grid_of(Window window, Shape input, Shape output) {
  const auto narrow = [](std::size_t size) { return static_cast<unsigned>(size); };
  return {narrow(window.size), narrow(window.stride), narrow(window.padding), narrow(input.height),
          narrow(input.width), narrow(output.height), narrow(output.width)};
}

}  // namespace lockstep

#pragma once

#include <string>
#include <variant>

#include "backend/cuda/library_plan.hpp"
#include "kernels/launch.hpp"

namespace lockstep {

struct KernelLaunch {
  AnyKernel kernel;
  std::size_t items;
};

struct LibraryCall {
  const LibraryPlan* plan;
  LibraryPlan::Operands operands;
};

/// The smallest piece of the GPU's work. Its bytes say all that it does.
using Command = std::variant<KernelLaunch, LibraryCall>;

}  // namespace lockstep

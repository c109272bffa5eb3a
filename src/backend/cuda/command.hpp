#pragma once

#include <array>
#include <string>
#include <variant>

#include "kernels/launch.hpp"

namespace lockstep {

/// What cuBLASLt or cuDNN has prepared for one shape. It lives as long as the back end.
class LibraryPlan {
 public:
  using Operands = std::array<const void*, 10>;

  virtual ~LibraryPlan() = default;

  /// Enqueues the work. Each kind of plan says what its operands are.
  virtual void run(const Operands& operands) const = 0;

  std::string kind;     ///< "cuDNN's convolution"
  std::string shape;    ///< For people.
  std::string refusal;  ///< Why the library cannot do it; else empty.
  std::size_t workspace_bytes = 0;
};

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

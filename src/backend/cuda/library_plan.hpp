#pragma once

#include <array>
#include <string>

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

}  // namespace lockstep

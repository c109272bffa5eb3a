#pragma once

#include <string_view>

namespace lockstep {

/// Where long work says what it is doing and that it still advances.
class Monitor {
 public:
  virtual ~Monitor() = default;

  /// Names the work that starts now, such as "reading train.npy". Reports quote it.
  virtual void phase(std::string_view name) = 0;

  /// Renews this rank's deadline. Cheap enough for an inner loop.
  virtual void progress() = 0;
};

}  // namespace lockstep

#pragma once

#include <memory>
#include <string>

#include "core/range.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/monitor.hpp"
#include "nn/layer.hpp"

namespace lockstep {

/// Runs a program's own layers and loss, on the host. Each is a phase of its own, so that one that never returns is
/// named, even if it keeps the CPU busy.
class CustomParts {
 public:
  CustomParts() = default;
  CustomParts(const Extensions& extensions, Monitor& monitor) : extensions_(&extensions), monitor_(&monitor) {}

  /// Each refuses a name that the program has not given.
  std::size_t parameter_count(const std::string& name, std::size_t width) const;
  std::unique_ptr<Layer> make_layer(const std::string& name, Range parameters) const;

  bool has_loss() const { return extensions_ != nullptr && extensions_->loss; }

  /// Like `Backend::loss`.
  void loss(ConstMatrix outputs, ConstMatrix targets, float* row_losses, Matrix gradient) const;

 private:
  const CustomLayer& find(const std::string& name) const;

  const Extensions* extensions_ = nullptr;
  Monitor* monitor_ = nullptr;
};

}  // namespace lockstep

#pragma once

#include <vector>

#include "backend/backend.hpp"
#include "nn/memory_plan.hpp"
#include "nn/network.hpp"

namespace lockstep {

/// Hears how far a pass has got through the flat buffers.
class PassListener {
 public:
  virtual ~PassListener() = default;

  /// The weights before `end` are about to be read.
  virtual void need_weights(std::size_t /*end*/) {}

  /// This pass has written all that it will of the gradients from `begin` on.
  virtual void have_gradients(std::size_t /*begin*/) {}
};

/// Sees each layer's results, before their memory is used again.
class LayerObserver {
 public:
  virtual ~LayerObserver() = default;

  virtual void after_forward(const Node& node, const Tensors& tensors) = 0;
  virtual void after_backward(const Node& node, const Tensors& tensors) = 0;
};

/// Runs a network's passes, on up to `max_rows` samples at a time, in memory that is planned once.
class Workspace {
 public:
  Workspace(const Network& network, Backend& backend, std::size_t max_rows, Use use, MemoryBudget& memory);

  /// Returns the outputs, which last until the next call.
  ConstMatrix forward(const Pass& pass, ConstMatrix input, PassListener& listener, LayerObserver* observer = nullptr);

  /// Where the loss puts its gradient, between the two passes. Its data is null in evaluation.
  Matrix output_gradient() const { return tensors_.back().output_gradient; }

  /// Continues the last `forward`, and writes the gradients of all that learns.
  void backward(const Pass& pass, PassListener& listener, LayerObserver* observer = nullptr);

 private:
  void set_rows(std::size_t rows);

  std::span<const Node> nodes_;
  std::vector<Buffer> slots_;
  Buffer scratch_;
  std::vector<Tensors> tensors_;  ///< For each node.
};

}  // namespace lockstep

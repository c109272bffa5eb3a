#pragma once

#include <map>
#include <vector>

#include "backend/backend.hpp"
#include "nn/instructions.hpp"
#include "nn/parameter_store.hpp"

namespace lockstep {

/// Hears how far a pass has got.
class PassListener {
 public:
  virtual ~PassListener() = default;

  virtual void begin_pass(bool /*is_training*/) {}

  /// That node's weights are about to be read. Recomputing counts as backward.
  virtual void before_node(std::size_t /*node*/, bool /*is_backward*/) {}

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

/// The values of a network's inputs for some samples.
struct InputBatch {
  /// By the input's type, one of these. Floats and ids are in the back end's memory.
  struct Values {
    const float* floats = nullptr;
    const std::int32_t* ids = nullptr;
    const SparseRows* sparse_rows = nullptr;
  };

  std::size_t rows = 0;
  std::vector<Values> inputs;  ///< In the network's order.

  // For a packed network.
  std::span<const Segment> segments;
  std::size_t scored_rows = 0;                ///< Those that have a loss, or logits.
  std::optional<op::Sequences> all_segments;  ///< With their `places`, for a back end that takes them at once.
};

/// The frozen parameters whose layers write a gradient for them all the same.
std::vector<ParameterId> with_discarded_gradients(const Network& network);

/// Of one sample. Sparse rows take next to none.
std::size_t dense_input_floats(const Network& network);

/// Runs a list of instructions on up to `max_rows` samples at a time, in memory that is planned once.
class Workspace {
 public:
  Workspace(const Network& network, const Instructions& list, Backend& backend, std::size_t max_rows,
            MemoryBudget& memory);

  /// Runs the instructions up to the loss, which writes `losses_per_sample` floats for each row, or each scored row, to
  /// `losses`. Returns the network's output, if it has one, which lasts until the next call.
  ConstMatrix forward(const Pass& pass, const InputBatch& batch, float* losses, PassListener& listener,
                      LayerObserver* observer = nullptr);

  /// Runs the rest, and so writes the gradients of all that learns.
  void backward(const Pass& pass, PassListener& listener, LayerObserver* observer = nullptr);

 private:
  /// An instruction with its memory.
  struct Call {
    Instruction instruction;
    const Node* node;
    Tensors tensors;
    std::array<float*, kMaxInputs> gradient_sums{};
  };

  void allocate_discarded_gradients(Backend& backend, MemoryBudget& memory);
  void bind_batch(const InputBatch& batch);
  void bind_parameters(const Pass& pass, Call& call);
  static void run_backward(const Pass& pass, const Call& call, LayerObserver* observer);

  const Network& network_;
  bool is_packed_;
  std::vector<Buffer> slots_;
  Buffer chunk_;
  std::map<ParameterId, Buffer> discarded_gradients_;
  std::vector<Call> calls_;
  std::vector<ParameterView> views_;  ///< Of the current call.
  Matrix output_;
};

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "backend/matrix.hpp"
#include "core/memory.hpp"
#include "core/request.hpp"
#include "kernels/activation_kind.hpp"
#include "kernels/dropout.hpp"
#include "kernels/gate.hpp"
#include "kernels/update.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

class Streams;

/// The weights [outputs x inputs] and the bias of a dense layer, or their gradients.
template <class T>
struct DenseView {
  MatrixView<T> weight;
  T* bias = nullptr;
};

/// The weight and the bias of a layer normalisation, one of each for a column, or their gradients.
template <class T>
struct NormView {
  T* weight = nullptr;
  T* bias = nullptr;
};

/// Equal runs of weights, their gradients and the optimizer's state. State that the rule does not use is null.
struct UpdateView {
  std::span<float> weights;
  const float* gradients = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
};

/// Whether a ReLU is computed along with a product.
enum class Fused { nothing, relu };

/// Memory and maths on one device.
///
/// Calls take effect in order but may finish later, as on a stream, and the host may not touch memory from `allocate`.
/// Results overwrite their target, and never overlap an argument. A matrix may have no rows: sums over it are zero.
/// NaN passes through every call, ReLU included. Once a shape has been seen, a call allocates nothing, though
/// oneDNN takes and frees one scratch block inside a large product.
class Backend {
 public:
  using Writer = std::function<void(std::span<std::byte>)>;

  virtual ~Backend() = default;

  /// For people: "CPU, 2 threads, oneDNN".
  virtual std::string description() const = 0;

  /// The one in use, which hardware may have made another than the one asked for.
  virtual Precision precision() const = 0;

  /// Zeroed, and aligned to a cache line at least.
  virtual Buffer allocate(std::size_t bytes) = 0;

  /// Host memory for `download` to write.
  virtual Buffer allocate_readback(std::size_t bytes) = 0;

  /// Calls `write` before it returns, with host memory whose contents become those of `target`.
  virtual void upload(std::span<std::byte> target, const Writer& write) = 0;

  /// `target` is from `allocate_readback`, and may be read once a later fence has finished.
  virtual void download(std::span<std::byte> target, std::span<const std::byte> source) = 0;

  /// Finishes when all earlier calls have.
  virtual Request fence() = 0;

  /// Null if every call has finished when it returns.
  virtual Streams* streams() { return nullptr; }

  /// output = input * weight^T + bias, and then the fused activation.
  virtual void dense(ConstMatrix input, DenseView<const float> layer, Fused after, Matrix output) = 0;

  /// Sums over the rows.
  virtual void dense_parameter_gradients(ConstMatrix input, ConstMatrix output_gradient,
                                         DenseView<float> gradients) = 0;

  /// If a ReLU made `input`, the result is the gradient before that ReLU: zero wherever `input` is.
  virtual void dense_input_gradient(ConstMatrix input, Fused before, ConstMatrix weight, ConstMatrix output_gradient,
                                    Matrix input_gradient) = 0;

  virtual void activate(Activation kind, ConstMatrix input, Matrix output) = 0;
  virtual void activation_gradient(Activation kind, ConstMatrix input, ConstMatrix output, ConstMatrix output_gradient,
                                   Matrix input_gradient) = 0;

  /// It is its own gradient.
  virtual void dropout(const DropoutMask& mask, ConstMatrix input, Matrix output) = 0;

  virtual void layer_norm(ConstMatrix input, NormView<const float> layer, Matrix output) = 0;

  /// `input_gradient.data` is null if it is not wanted.
  virtual void layer_norm_gradients(ConstMatrix input, const float* weight, ConstMatrix output_gradient,
                                    NormView<float> gradients, Matrix input_gradient) = 0;

  /// Each row's loss, and that loss's gradient unless `gradient.data` is null. A row of `targets` is a class index
  /// under ce, and otherwise a value for each output; bce and mse take the mean over the outputs.
  virtual void loss(Loss kind, ConstMatrix outputs, ConstMatrix targets, float* row_losses, Matrix gradient) = 0;

  /// In place: multiplies each row of `values` by the weight of its class. `classes` holds an index for each row.
  virtual void weigh_by_class(const float* class_weights, const float* classes, Matrix values) = 0;

  // These two add in fixed blocks, so that the thread count does not change their bits.
  virtual void sum(std::span<const float> values, float* total) = 0;
  virtual void sum_of_squares(std::span<const float> values, float* total) = 0;

  /// Runs `decide_gate`.
  virtual void decide(const StepSums* sums, const GateRule& rule, Gate* gate) = 0;

  /// Scales the gradients by the gate and applies them in one pass, or does nothing if the gate is poisoned.
  /// A weight's result does not depend on its place in `view`.
  virtual void update(const UpdateRule& rule, const Gate* gate, const UpdateView& view) = 0;
};

}  // namespace lockstep

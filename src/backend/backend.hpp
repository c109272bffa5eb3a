#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "backend/ops/convolution.hpp"
#include "backend/ops/dense.hpp"
#include "backend/ops/elementwise.hpp"
#include "backend/ops/loss.hpp"
#include "backend/ops/norms.hpp"
#include "backend/ops/pooling.hpp"
#include "backend/ops/resizing.hpp"
#include "backend/ops/sequence.hpp"
#include "backend/ops/update.hpp"
#include "core/memory.hpp"
#include "core/request.hpp"

namespace lockstep {

class Streams;

/// All the maths that there is. Each operation's header has its contract.
using Operation =
    std::variant<op::Dense, op::DenseParameterGradients, op::DenseInputGradient, op::AddBias, op::SumColumns,
                 op::BatchMatmul, op::Activate, op::ActivationGradient, op::Dropout, op::Add, op::Scale, op::ScaleRows,
                 op::Transpose, op::Paste, op::Upsample, op::GroupNorm, op::GroupNormGradients, op::Softmax,
                 op::SoftmaxGradient, op::LayerNorm, op::LayerNormGradients, op::BatchNorm, op::BatchNormGradients,
                 op::Convolve, op::ConvolutionParameterGradients, op::ConvolutionInputGradient, op::MaxPool,
                 op::MaxPoolGradient, op::AveragePool, op::AveragePoolGradient, op::Multiply, op::SwiGlu,
                 op::SwiGluGradients, op::RmsNorm, op::RmsNormGradients, op::Embed, op::EmbeddingGradient,
                 op::SwapColumns, op::Rotate, op::Attend, op::AttentionGradients, op::ComputeLoss, op::ArgMax, op::Sum,
                 op::SumOfSquares, op::ComputeScaling, op::Update, op::UpdateStatistics>;

/// How a back end would like a network's tensors.
struct Preferences {
  Storage activations = Storage::fp32;  ///< Of all tensors between a network's input and its output.
  std::size_t logit_multiple = 1;       ///< A language model's logits and its head's rows are padded to this.
  std::size_t chunk_factor = 1;         ///< Multiplies the number of tokens whose logits are computed at once.
  bool reads_f16 = false;               ///< Frozen matrices may stay in f16. Every back end reads those in bf16.
  std::size_t length_multiple = 1;      ///< A packed batch is padded to this at least, so that few shapes occur.

  bool wants_few_shapes() const { return length_multiple > 1; }
};

/// One rank's share of a device's memory, in bytes.
struct DeviceShare {
  double total = 0;
  double free = 0;
  double overhead = 0;  ///< The most that the back end takes for itself, beside its scratch memory.
  double peak = 0;      ///< Of what the rank has allocated so far.
};

/// A GPU rounds each allocation of over half this size up to a multiple of it.
inline constexpr std::size_t kDevicePageBytes = std::size_t{2} << 20;

/// Memory and maths on one device.
///
/// Calls take effect in order but may finish later, as on a stream, and the host may not touch memory from `allocate`.
/// Unless an operation says otherwise, its results overwrite their target and never overlap an argument.
/// A tensor may have no rows: sums over it are zero.
/// NaN passes through every call, ReLU included. Once a shape has been seen, a call allocates nothing, though
/// oneDNN takes and frees one scratch block inside a matmul in bf16.
class Backend {
 public:
  using Writer = std::function<void(std::span<std::byte>)>;

  virtual ~Backend() = default;

  /// For people: "CPU, 2 threads, oneDNN".
  virtual std::string description() const = 0;

  /// The one in use, which hardware may have made another than the one asked for.
  virtual Precision precision() const = 0;

  virtual Preferences preferences() const { return {}; }

  /// This rank's part of the device's memory. Nothing if the back end works in the host's.
  virtual std::optional<DeviceShare> device_share() const { return {}; }

  /// The device's scratch memory that the operations of `work` would need. Meanwhile `run` computes nothing, and
  /// `allocate` gives addresses with no memory behind them. `work` may call nothing else, and may not be called at all.
  virtual std::size_t measure_scratch(const std::function<void()>& /*work*/) { return 0; }

  /// Takes that memory at once. Otherwise it grows as it is needed, and then takes more for a moment.
  virtual void reserve_scratch(std::size_t /*bytes*/) {}

  /// Zeroed, and aligned to a cache line at least.
  virtual Buffer allocate(std::size_t bytes) = 0;

  /// Host memory for `download` to write.
  virtual Buffer allocate_readback(std::size_t bytes) = 0;

  /// Calls `write` before it returns, with host memory whose contents become those of `target`.
  virtual void upload(std::span<std::byte> target, const Writer& write) = 0;

  /// `target` is from `allocate_readback`, and may be read once a later fence has finished.
  virtual void download(std::span<std::byte> target, std::span<const std::byte> source) = 0;

  /// Within the back end's memory. A null `source` stands for zeros.
  virtual void copy(std::span<float> target, const float* source) = 0;
  /// Something other than this back end, such as a collective, has written these weights.
  virtual void weights_changed(std::span<const float> /*weights*/) {}

  /// Finishes when all earlier calls have.
  virtual Request fence() = 0;

  /// Null if every call has finished when it returns.
  virtual Streams* streams() { return nullptr; }

  virtual void run(const Operation& operation) = 0;
};

}  // namespace lockstep

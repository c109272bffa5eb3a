#pragma once

#include <array>

#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/multiplier.hpp"
#include "backend/cuda/runtime.hpp"
#include "backend/row_gatherer.hpp"
#include "kernels/launch.hpp"

namespace lockstep {

/// Its memory and streams are in cuda_backend.cpp, and its maths in maths.cpp.
class CudaBackend final : public Backend, public RowGatherer, private Streams {
 public:
  CudaBackend(GpuOffer gpu, CudaSettings settings);

  std::string description() const override;
  Precision precision() const override { return settings_.precision; }
  Buffer allocate(std::size_t bytes) override;
  Buffer allocate_readback(std::size_t bytes) override;
  void upload(std::span<std::byte> target, const Writer& write) override;
  void download(std::span<std::byte> target, std::span<const std::byte> source) override;
  Request fence() override { return stream_.fence(); }
  Streams* streams() override { return this; }

  std::size_t spare_bytes() const override;
  void gather(const float* table, const std::uint64_t* rows, Matrix output) override;

  void dense(ConstMatrix input, DenseView<const float> layer, Fused after, Matrix output) override;
  void dense_parameter_gradients(ConstMatrix input, ConstMatrix output_gradient, DenseView<float> gradients) override;
  void dense_input_gradient(ConstMatrix input, Fused before, ConstMatrix weight, ConstMatrix output_gradient,
                            Matrix input_gradient) override;
  void activate(Activation kind, ConstMatrix input, Matrix output) override;
  void activation_gradient(Activation kind, ConstMatrix input, ConstMatrix output, ConstMatrix output_gradient,
                           Matrix input_gradient) override;
  void dropout(const DropoutMask& mask, ConstMatrix input, Matrix output) override;
  void layer_norm(ConstMatrix input, NormView<const float> layer, Matrix output) override;
  void layer_norm_gradients(ConstMatrix input, const float* weight, ConstMatrix output_gradient,
                            NormView<float> gradients, Matrix input_gradient) override;
  void loss(Loss kind, ConstMatrix outputs, ConstMatrix targets, float* row_losses, Matrix gradient) override;
  void weigh_by_class(const float* class_weights, const float* classes, Matrix values) override;
  void sum(std::span<const float> values, float* total) override;
  void sum_of_squares(std::span<const float> values, float* total) override;
  void decide(const StepSums* sums, const GateRule& rule, Gate* gate) override;
  void update(const UpdateRule& rule, const Gate* gate, const UpdateView& view) override;

 private:
  /// Pinned memory that an upload passes through, and the copy that last read it.
  struct Staging {
    Buffer memory;
    Request copied;
  };

  Stream& compute() override { return stream_; }
  std::unique_ptr<Stream> open_stream() override { return std::make_unique<CudaStream>(); }
  std::string device_id() const override { return gpu_.id; }

  void clear(std::span<std::byte> bytes);
  void launch(std::size_t items, const AnyKernel& kernel);
  Operand rounded(const Operand& operand, Scratch& scratch);
  void multiply(const LtProduct& product);
  bool try_multiply(LtProduct product);
  void sum_all(SumKernel pass, float* total);
  void sum_columns(ColumnSumKernel pass, float* totals);

  GpuOffer gpu_;
  CudaSettings settings_;
  CudaStream stream_;
  Multiplier multiplier_{stream_.get()};
  std::array<Staging, 4> staging_;  ///< Inputs and targets, for the two steps that may be in flight.
  std::size_t uploads_ = 0;
  std::array<Scratch, 2> scratch_;  ///< A product's two factors, or the passes of a sum in turn.
  Scratch row_norms_;
};

}  // namespace lockstep

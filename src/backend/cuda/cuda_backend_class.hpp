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

  void run(const Operation& operation) override;

 private:
  /// Pinned memory that an upload passes through, and the copy that last read it.
  struct Staging {
    Buffer memory;
    Request copied;
  };

  Stream& compute() override { return stream_; }
  std::unique_ptr<Stream> open_stream() override { return std::make_unique<CudaStream>(); }
  std::string bus_id() const override { return gpu_.bus_id; }

  void compute(const op::Dense& call);
  void compute(const op::DenseParameterGradients& call);
  void compute(const op::DenseInputGradient& call);
  void compute(const op::Activate& call);
  void compute(const op::ActivationGradient& call);
  void compute(const op::Dropout& call);
  void compute(const op::Add& call);
  void compute(const op::ScaleRows& call);
  void compute(const op::Transpose& call);
  void compute(const op::LayerNorm& call);
  void compute(const op::LayerNormGradients& call);
  void compute(const op::ComputeLoss& call);
  void compute(const op::Sum& call);
  void compute(const op::SumOfSquares& call);
  void compute(const op::Decide& call);
  void compute(const op::Update& call);

  /// Calls `make(place)` to fill `target`, or other memory that it then adds to `target`.
  template <class Make>
  void write_gradient(std::span<float> target, Write write, const Make& make);

  void clear(std::span<std::byte> bytes);
  void launch(std::size_t items, const AnyKernel& kernel);
  Operand rounded(const Operand& operand, Scratch& scratch);
  void multiply(const LtMatmul& matmul);
  bool try_multiply(LtMatmul matmul);
  void sum_all(SumKernel pass, float* total);
  void sum_columns(ColumnSumKernel pass, float* totals);

  GpuOffer gpu_;
  CudaSettings settings_;
  CudaStream stream_;
  Multiplier multiplier_{stream_.get()};
  std::array<Staging, 6> staging_;  ///< Inputs, targets and votes, for the two steps that may be in flight.
  std::size_t uploads_ = 0;
  std::array<Scratch, 2> scratch_;  ///< A matmul's two factors, or the passes of a sum in turn.
  Scratch row_norms_;
  Scratch addend_;
};

}  // namespace lockstep

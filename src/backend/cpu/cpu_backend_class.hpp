#pragma once

#include <memory>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cpu/convolver.hpp"
#include "backend/cpu/matmul.hpp"
#include "backend/cpu/simd/kernels.hpp"
#include "backend/cpu/team.hpp"
#include "kernels/layer_norm.hpp"

namespace lockstep {

/// What `make_cpu_backend` makes. Each group of operations is defined in a file of its own.
class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, MatmulEngineFactory make_matmul, ConvolverFactory make_convolver = make_fastest_convolver);

  std::string description() const override;
  Precision precision() const override { return precision_; }
  Preferences preferences() const override { return {.reads_f16 = true}; }
  Buffer allocate(std::size_t bytes) override;
  Buffer allocate_readback(std::size_t bytes) override;
  void upload(std::span<std::byte> target, const Writer& write) override;
  void download(std::span<std::byte> target, std::span<const std::byte> source) override;
  void copy(std::span<float> target, const float* source) override;
  Request fence() override;

  void run(const Operation& operation) override;

 private:
  void compute(const op::Dense& call);
  void compute(const op::DenseParameterGradients& call);
  void compute(const op::DenseInputGradient& call);
  void compute(const op::AddBias& call);
  void compute(const op::SumColumns& call);
  void compute(const op::BatchMatmul& call);
  void compute(const op::Activate& call);
  void compute(const op::ActivationGradient& call);
  void compute(const op::Dropout& call);
  void compute(const op::Add& call);
  void compute(const op::Scale& call);
  void compute(const op::ScaleRows& call);
  void compute(const op::Transpose& call);
  void compute(const op::Paste& call);
  void compute(const op::Upsample& call);
  void compute(const op::GroupNorm& call);
  void compute(const op::GroupNormGradients& call);
  void compute(const op::Softmax& call);
  void compute(const op::SoftmaxGradient& call);
  void compute(const op::LayerNorm& call);
  void compute(const op::LayerNormGradients& call);
  void compute(const op::BatchNorm& call);
  void compute(const op::BatchNormGradients& call);
  void compute(const op::Convolve& call);
  void compute(const op::ConvolutionParameterGradients& call);
  void compute(const op::ConvolutionInputGradient& call);
  void compute(const op::MaxPool& call);
  void compute(const op::MaxPoolGradient& call);
  void compute(const op::AveragePool& call);
  void compute(const op::AveragePoolGradient& call);
  void compute(const op::Multiply& call);
  void compute(const op::SwiGlu& call);
  void compute(const op::SwiGluGradients& call);
  void compute(const op::RmsNorm& call);
  void compute(const op::RmsNormGradients& call);
  void compute(const op::Embed& call);
  void compute(const op::EmbeddingGradient& call);
  static void compute(const op::SwapColumns& call);
  void compute(const op::Rotate& call);
  void compute(const op::Attend& call);
  void compute(const op::AttentionGradients& call);
  void compute(const op::ComputeLoss& call);
  static void compute(const op::ArgMax& call);
  void compute(const op::Sum& call);
  void compute(const op::SumOfSquares& call);
  void compute(const op::ComputeScaling& call);
  void compute(const op::Update& call);
  void compute(const op::UpdateStatistics& call);

  Precision precision_;
  Team team_;
  SimdKernels kernels_ = best_simd_kernels();
  std::vector<std::unique_ptr<MatmulEngine>> engines_;  ///< One for each member of the team.
  std::vector<std::unique_ptr<Convolver>> convolvers_;  ///< One for each member of the team.

  // Scratch, which only grows.
  std::vector<RowNorm> row_norms_;
  std::vector<std::vector<float>> filter_gradients_;  ///< For each member of the team.
  std::vector<Buffer> scratch_;                       ///< For each member of the team.
};

}  // namespace lockstep

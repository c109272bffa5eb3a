#pragma once

// Each operation, as commands for the GPU.

#include "backend/cuda/context.hpp"

namespace lockstep {

// dense.cpp
void compute(CudaContext& context, const op::Dense& call);
void compute(CudaContext& context, const op::DenseParameterGradients& call);
void compute(CudaContext& context, const op::DenseInputGradient& call);
void compute(CudaContext& context, const op::AddBias& call);
void compute(CudaContext& context, const op::SumColumns& call);
void compute(CudaContext& context, const op::BatchMatmul& call);

// elementwise.cpp
void compute(CudaContext& context, const op::Activate& call);
void compute(CudaContext& context, const op::ActivationGradient& call);
void compute(CudaContext& context, const op::Dropout& call);
void compute(CudaContext& context, const op::Add& call);
void compute(CudaContext& context, const op::Multiply& call);
void compute(CudaContext& context, const op::SwiGlu& call);
void compute(CudaContext& context, const op::SwiGluGradients& call);
void compute(CudaContext& context, const op::Scale& call);
void compute(CudaContext& context, const op::ScaleRows& call);
void compute(CudaContext& context, const op::Transpose& call);

// norms.cpp
void compute(CudaContext& context, const op::LayerNorm& call);
void compute(CudaContext& context, const op::LayerNormGradients& call);
void compute(CudaContext& context, const op::RmsNorm& call);
void compute(CudaContext& context, const op::RmsNormGradients& call);
void compute(CudaContext& context, const op::BatchNorm& call);
void compute(CudaContext& context, const op::BatchNormGradients& call);
void compute(CudaContext& context, const op::GroupNorm& call);
void compute(CudaContext& context, const op::GroupNormGradients& call);
void compute(CudaContext& context, const op::Softmax& call);
void compute(CudaContext& context, const op::SoftmaxGradient& call);

// resizing.cpp
void compute(CudaContext& context, const op::Paste& call);
void compute(CudaContext& context, const op::Upsample& call);

// convolution.cpp
void compute(CudaContext& context, const op::Convolve& call);
void compute(CudaContext& context, const op::ConvolutionParameterGradients& call);
void compute(CudaContext& context, const op::ConvolutionInputGradient& call);

// pooling.cpp
void compute(CudaContext& context, const op::MaxPool& call);
void compute(CudaContext& context, const op::MaxPoolGradient& call);
void compute(CudaContext& context, const op::AveragePool& call);
void compute(CudaContext& context, const op::AveragePoolGradient& call);

// positions.cpp
void compute(CudaContext& context, const op::Embed& call);
void compute(CudaContext& context, const op::EmbeddingGradient& call);
void compute(CudaContext& context, const op::SwapColumns& call);
void compute(CudaContext& context, const op::Rotate& call);

// attention.cpp
void compute(CudaContext& context, const op::Attend& call);
void compute(CudaContext& context, const op::AttentionGradients& call);

// step.cpp
void compute(CudaContext& context, const op::ComputeLoss& call);
void compute(CudaContext& context, const op::ArgMax& call);
void compute(CudaContext& context, const op::Sum& call);
void compute(CudaContext& context, const op::SumOfSquares& call);
void compute(CudaContext& context, const op::ComputeScaling& call);
void compute(CudaContext& context, const op::Update& call);
void compute(CudaContext& context, const op::UpdateStatistics& call);

// Two operations in one kernel. False, with nothing done, unless the second takes the first's result and they fit.
bool compute_fused(CudaContext& context, const op::Dense& first, const op::Activate& second);
bool compute_fused(CudaContext& context, const op::DenseInputGradient& first, const op::ActivationGradient& second);
bool compute_fused(CudaContext& context, const op::Add& first, const op::LayerNorm& second);
bool compute_fused(CudaContext& context, const op::Add& first, const op::RmsNorm& second);

// sums.cpp
void sum_all(CudaContext& context, SumKernel pass, float* total);
/// Into `totals`, of which either may be null. `pass` needs no `runs`, `sums` or `adds`.
void sum_columns(CudaContext& context, ColumnTerms terms, ColumnSums pass, std::array<float*, 2> totals, Write write);
void sum_columns(CudaContext& context, ConstMatrix values, float* totals, Write write);

}  // namespace lockstep

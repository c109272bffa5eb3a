#pragma once

// Every kernel of the GPU. nvcc compiles this file and what it includes as C++17.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <variant>

#include "kernels/element_kernels.hpp"
#include "kernels/row_kernels.hpp"

namespace lockstep {

using AnyKernel = std::variant<
    GatherKernel, Bf16Kernel, BiasKernel, ActivationKernel<Activation::relu>, ActivationKernel<Activation::gelu>,
    ActivationKernel<Activation::tanh>, ActivationKernel<Activation::sigmoid>, ActivationKernel<Activation::silu>,
    ActivationKernel<Activation::gelu_tanh>, ActivationGradientKernel<Activation::relu>,
    ActivationGradientKernel<Activation::gelu>, ActivationGradientKernel<Activation::tanh>,
    ActivationGradientKernel<Activation::sigmoid>, ActivationGradientKernel<Activation::silu>,
    ActivationGradientKernel<Activation::gelu_tanh>, DropoutKernel, ColumnSumKernel, GateKernel, UpdateKernel,
    LayerNormKernel, LayerNormGradientKernel, CrossEntropyKernel, MeanLossKernel<BinaryCrossEntropy>,
    MeanLossKernel<SquaredError>, SumKernel, ScaleRowsKernel, AddKernel, TransposeKernel>;

/// `items` is above 0.
cudaError_t launch_kernel(const AnyKernel& kernel, std::size_t items, cudaStream_t stream);

}  // namespace lockstep

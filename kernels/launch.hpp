#pragma once

// Every kernel of the GPU. nvcc compiles this file and what it includes as C++17.

#include <cuda_runtime_api.h>

#include <variant>

#include "kernels/attention_kernels.hpp"
#include "kernels/batch_norm_kernels.hpp"
#include "kernels/column_kernels.hpp"
#include "kernels/element_kernels.hpp"
#include "kernels/group_norm_kernels.hpp"
#include "kernels/image_kernels.hpp"
#include "kernels/resizing_kernels.hpp"
#include "kernels/row_kernels.hpp"
#include "kernels/sequence_kernels.hpp"
#include "kernels/step_kernels.hpp"

namespace lockstep {

template <Activation... Kinds>
using KernelsWith =
    std::variant<CopyKernel, GatherKernel, ResizeKernel, ActivationKernel<Kinds>..., ActivationGradientKernel<Kinds>...,
                 DropoutKernel, ScaleRowsKernel, MultiplyKernel, SwiGluKernel, SwiGluGradientKernel, AddKernel,
                 TransposeKernel, MatmulKernel, RandomKernel, RowNormKernel, RowNormGradientKernel, GroupNormKernel,
                 GroupNormGradientKernel, SoftmaxKernel, SoftmaxGradientKernel, PasteKernel, UpsampleKernel,
                 CrossEntropyKernel<WarpPerItem>, CrossEntropyKernel<BlockPerItem>, MeanLossKernel<BinaryCrossEntropy>,
                 MeanLossKernel<SquaredError>, ArgMaxKernel, SumKernel, ColumnSumKernel<ColumnTerms::plain>,
                 ColumnSumKernel<ColumnTerms::row_norm>, ColumnSumKernel<ColumnTerms::centered>,
                 ColumnSumKernel<ColumnTerms::about_origin>, BatchMomentsKernel, BatchNormTableKernel, BatchNormKernel,
                 BatchNormSumsKernel, BatchNormGradientKernel, UnpackImagesKernel, UnfoldKernel, FoldKernel,
                 MaxPoolKernel, MaxPoolGradientKernel, AveragePoolKernel, AveragePoolGradientKernel, EmbedKernel,
                 LinkTokensKernel, EmbeddingGradientKernel, SwapColumnsKernel, RotateKernel, PadSequencesKernel,
                 UnpadSequencesKernel, SplitHeadsKernel, MergeHeadsKernel, CacheKernel, AttentionSoftmaxKernel,
                 AttentionSoftmaxGradientKernel, TickKernel, ScalingKernel, UpdateKernel, UpdateStatisticsKernel>;

using AnyKernel = KernelsWith<Activation::relu, Activation::gelu, Activation::tanh, Activation::sigmoid,
                              Activation::silu, Activation::gelu_tanh>;

/// `items` is above 0.
cudaError_t launch_kernel(const AnyKernel& kernel, std::size_t items, cudaStream_t stream);

}  // namespace lockstep

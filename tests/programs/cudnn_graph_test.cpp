// cuDNN's frontend checks a graph's shapes, strides and types without a GPU.

#include <gmock/gmock.h>

#include "backend/cuda/cudnn.hpp"

namespace lockstep {
namespace {

constexpr std::array kCapabilities{80, 90, 100};

TEST(CudnnGraphs, ConvolutionsAreValid) {
  using enum CudnnConvolution::Result;
  for (const auto result : {output, input_gradient, filter_gradient}) {
    for (const Storage storage : {Storage::fp32, Storage::bf16}) {
      for (const CudnnConvolution& problem :
           {CudnnConvolution{result, storage, 32, {3, 224, 224}, {7, 2, 3}, {64, 112, 112}},
            CudnnConvolution{result, storage, 5, {64, 9, 7}, {3, 1, 1}, {32, 9, 7}},
            CudnnConvolution{result, storage, 1, {256, 56, 56}, {1, 2, 0}, {512, 28, 28}}}) {
        for (const int capability : kCapabilities) EXPECT_EQ(validate_cudnn_graph(problem, capability), "");
      }
    }
  }
}

TEST(CudnnGraphs, AttentionIsValid) {
  for (const bool gradients : {false, true}) {
    for (const CudnnAttention& problem : {CudnnAttention{gradients, 8, 1024, {12, 12, 64}, 2304, 2304},
                                          CudnnAttention{gradients, 2, 256, {9, 3, 64}, 576, 192}}) {
      for (const int capability : kCapabilities) EXPECT_EQ(validate_cudnn_graph(problem, capability), "") << capability;
    }
  }
}

TEST(CudnnGraphs, AnImpossibleAttentionIsNot) {
  EXPECT_THAT(validate_cudnn_graph(CudnnAttention{false, 2, 16, {3, 3, 5}, 45, 45}, 90),
              testing::HasSubstr("multiple of 8"));
}

}  // namespace
}  // namespace lockstep

#pragma once

// Attention as batched matmuls, a block of queries at a time. Its log sums are [samples x heads x length], as cuDNN's.

#include "backend/cuda/context.hpp"

namespace lockstep {

void attend_plainly(CudaContext& context, const op::Attend& call);
void take_attention_gradients_plainly(CudaContext& context, const op::AttentionGradients& call);

}  // namespace lockstep

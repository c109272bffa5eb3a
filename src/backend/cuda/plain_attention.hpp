#pragma once

// Attention as batched matmuls, a block of queries at a time. As in cuDNN, the logsumexps are
// [samples x heads x length].

#include "backend/cuda/context.hpp"

namespace lockstep {

void attend_plainly(CudaContext& context, const op::Attend& call);
void take_attention_gradients_plainly(CudaContext& context, const op::AttentionGradients& call);

}  // namespace lockstep

#pragma once

#include "backend/cuda/context.hpp"

namespace lockstep {

// Attention on sequences of mixed lengths. These copy them into rows of one length, compute on those, and copy the
// results back. No token attends to the padding, which follows it. cuDNN could take the lengths as they are, but on
// sm_8x and sm_12x not with a deterministic backward pass.
void attend_padded(CudaContext& context, const op::Attend& call);
void take_attention_gradients_padded(CudaContext& context, const op::AttentionGradients& call);

}  // namespace lockstep

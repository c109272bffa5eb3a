#pragma once

// Marks element maths that the CPU's loops and the GPU's kernels both call.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__ inline
#else
#define LOCKSTEP_HOST_DEVICE [[gnu::always_inline]] inline
#endif

// Before a loop whose turns' loads should be in flight together.
#ifdef __CUDACC__
#define LOCKSTEP_UNROLL _Pragma("unroll 4")
#else
#define LOCKSTEP_UNROLL
#endif

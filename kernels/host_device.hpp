#pragma once

// Marks element maths that the CPU's loops and the GPU's kernels both call.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__ inline
#else
#define LOCKSTEP_HOST_DEVICE [[gnu::always_inline]] inline
#endif

// Before a loop whose turns' loads should be in flight together. nvcc must be able to count its turns.
#ifdef __CUDACC__
#define LOCKSTEP_PRAGMA(text) _Pragma(#text)
#define LOCKSTEP_UNROLL(turns) LOCKSTEP_PRAGMA(unroll turns)
#else
#define LOCKSTEP_UNROLL(turns)
#endif

#include "stand_in/cuda_on_host.hpp"

// It must come second.
#include "kernels/launch.cu"

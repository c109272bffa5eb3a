#pragma once

#include "doctor/facts.hpp"

namespace lockstep {

/// Asks NVIDIA's driver, if it is installed. It is loaded at run time, so a build without CUDA sees the GPUs too.
GpuView look_at_gpus();

}  // namespace lockstep

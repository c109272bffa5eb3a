#pragma once

#include <functional>
#include <span>

#include "doctor/facts.hpp"

namespace lockstep {

/// Asks NVIDIA's driver, if it is installed. It is loaded at run time, so a build without CUDA sees the GPUs too.
GpuView look_at_gpus();

using GpuVisit = std::function<void(std::span<float> values, const std::function<bool()>& stream_is_idle)>;

/// Makes a GPU current, copies `values` to it for `visit`, and copies them back behind what `visit` has put in the
/// default stream. It frees nothing on the GPU, so it is for a process that ends soon.
void visit_on_gpu(int gpu, std::span<float> values, const GpuVisit& visit);

}  // namespace lockstep

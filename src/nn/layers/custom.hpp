#pragma once

// A program's own layers and loss run on the host. Each is a phase of its own, so that one that never returns is named,
// even if it keeps the CPU busy. `Builder::custom` adds such a layer.

#include "backend/ops/loss.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

/// Does the work of `call` with a program's own loss, in place of `Backend::run`. The loss gets a whole `sample` at
/// a time, which has a row of the call for each of its pixels or tokens.
void run_custom_loss(const CustomLoss& loss, const op::ComputeLoss& call, Shape sample, Monitor& monitor);

}  // namespace lockstep

#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "lockstep/train.hpp"

namespace lockstep {

/// `train` on the caller's back end. If that is null, the options choose one.
Result train_on(std::unique_ptr<Backend> backend, Job& job, const TrainOptions& options);

}  // namespace lockstep

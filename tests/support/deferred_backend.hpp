#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace lockstep {

/// The CPU's maths behind streams that take the worst order that a GPU may: the compute stream runs nothing until
/// something polls for it, and other streams run as early as they can. So a missing fence or `follow` gives stale data.
///
/// Its device is named by STAND_IN_GPU, and is otherwise this process's own.
std::unique_ptr<Backend> make_deferred_backend();

}  // namespace lockstep

#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace lockstep {

/// Its memory is the host's, and every call has finished when it returns.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace lockstep

#pragma once

#include <memory>

#include "backend/backend.hpp"

namespace lockstep {

/// Its memory is the host's, and every call has finished when it returns.
std::unique_ptr<Backend> make_cpu_backend(int threads, Precision precision = Precision::fp32);

/// Whether this processor and this build can multiply in bf16. Only then may a back end be asked to.
bool cpu_has_bf16();

}  // namespace lockstep

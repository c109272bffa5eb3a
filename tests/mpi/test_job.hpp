#pragma once

#include "lockstep/job.hpp"

namespace lockstep {

/// The job that all tests share. Use EXPECT and not ASSERT: a rank that returned early would skip a collective.
Job& test_job();

}  // namespace lockstep

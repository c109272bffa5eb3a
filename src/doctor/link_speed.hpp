#pragma once

#include <span>

#include "doctor/facts.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Times the links of `plan_links` through MPI, between the hosts' first ranks. All ranks call it, and get all links.
std::vector<Link> measure_links(Job& job, std::span<const SurveyedHost> hosts);

}  // namespace lockstep

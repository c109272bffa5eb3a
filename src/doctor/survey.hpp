#pragma once

#include <functional>

#include "doctor/facts.hpp"

namespace lockstep {

class Runtime;

/// Gives every rank's text, in their order.
using AllGather = std::function<std::vector<std::string>(const std::string& topic, const std::string& text)>;

/// Looks at every rank and host, and probes the network between them. All ranks call it. It needs no MPI connection.
Survey take_survey(Runtime& runtime, const AllGather& all_gather);

}  // namespace lockstep

#pragma once

#include <string_view>

namespace lockstep {

/// "0.1.0"
std::string_view version();

/// "0.1.0 (sources 3fa81c0d92be)": equal in programs that can work together.
std::string_view describe_build();

}  // namespace lockstep

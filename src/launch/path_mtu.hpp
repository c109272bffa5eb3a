#pragma once

#include <optional>
#include <string>

namespace lockstep {

/// This host's MTU on the way to `host`, if packets of that size vanish while those of 1,500 bytes arrive. mpirun
/// itself then hangs, so the test needs nothing to run there.
std::optional<int> find_mtu_that_fails(const std::string& host);

}  // namespace lockstep

#pragma once

#include "watch/interfaces.hpp"

namespace lockstep {

/// A value for NCCL_SOCKET_IFNAME that makes NCCL's own choice among the interfaces that have none of `duplicates`.
/// Empty if NCCL may be left to choose, or if nothing is left.
std::string interfaces_for_nccl(const HostInterfaces& own, std::span<const std::uint32_t> duplicates);

/// Keeps MPI's TCP and NCCL's sockets off the interfaces that have a duplicate address, each unless the user has
/// chosen its interfaces. Call it before MPI starts. Returns a line for people, or nothing if there is nothing to say.
std::string leave_out_unusable_interfaces(const HostInterfaces& own, std::span<const HostInterfaces> hosts);

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

/// One IPv4 address of a network interface.
struct Interface {
  std::string name;
  std::uint32_t address = 0;  ///< In the host's byte order, like `mask`.
  std::uint32_t mask = 0;

  bool shares_subnet(const Interface& other) const { return ((address ^ other.address) & (mask | other.mask)) == 0; }
  bool operator==(const Interface&) const = default;
};

struct HostInterfaces {
  std::string host;
  std::vector<Interface> interfaces;

  bool operator==(const HostInterfaces&) const = default;
};

/// This host's name, and its interfaces that are up, apart from the loopback.
HostInterfaces read_host_interfaces();

/// "172.17.0.1"
std::string format_address(std::uint32_t address);

/// The addresses that several hosts have, ascending. What is sent to one of them never leaves the sender's host.
/// A host may be listed more than once.
std::vector<std::uint32_t> duplicate_addresses(std::span<const HostInterfaces> hosts);

/// A value for NCCL_SOCKET_IFNAME that makes NCCL's own choice among the interfaces that have none of `duplicates`.
/// Empty if NCCL may be left to choose, or if nothing is left.
std::string interfaces_for_nccl(const HostInterfaces& own, std::span<const std::uint32_t> duplicates);

/// Keeps MPI's TCP and NCCL's sockets off the interfaces that have a duplicate address, each unless the user has
/// chosen its interfaces. Call it before MPI starts. Returns a line for people, or nothing if there is nothing to say.
std::string leave_out_unusable_interfaces(const HostInterfaces& own, std::span<const HostInterfaces> hosts);

}  // namespace lockstep

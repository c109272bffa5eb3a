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

}  // namespace lockstep

#include "watch/interfaces.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <array>
#include <map>
#include <memory>
#include <set>

#include "core/error.hpp"

namespace lockstep {
namespace {

std::uint32_t address_in(const sockaddr* address) {
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
}

}  // namespace

HostInterfaces read_host_interfaces() {
  std::array<char, 256> name{};
  ifaddrs* first = nullptr;
  require_call(gethostname(name.data(), name.size() - 1) == 0 && getifaddrs(&first) == 0,
               "read this host's name and interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  HostInterfaces host{name.data()};
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const bool usable = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (!usable || entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    host.interfaces.push_back({entry->ifa_name, address_in(entry->ifa_addr), address_in(entry->ifa_netmask)});
  }
  return host;
}

std::string format_address(std::uint32_t address) {
  return fmt::format("{}.{}.{}.{}", address >> 24, address >> 16 & 255, address >> 8 & 255, address & 255);
}

std::vector<std::uint32_t> duplicate_addresses(std::span<const HostInterfaces> hosts) {
  std::map<std::uint32_t, const HostInterfaces*> first_owner;
  std::set<std::uint32_t> duplicates;
  for (const HostInterfaces& host : hosts) {
    for (const Interface& interface : host.interfaces) {
      // Containers on one machine's network have names of their own, and all addresses in common.
      const HostInterfaces& owner = *first_owner.try_emplace(interface.address, &host).first->second;
      if (owner.host != host.host && owner.interfaces != host.interfaces) duplicates.insert(interface.address);
    }
  }
  return {duplicates.begin(), duplicates.end()};
}

}  // namespace lockstep

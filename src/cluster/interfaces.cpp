#include "cluster/interfaces.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <set>

#include "cluster/mpi.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* kExcludeVariable = "OMPI_MCA_btl_tcp_if_exclude";
constexpr const char* kNcclVariable = "NCCL_SOCKET_IFNAME";
constexpr std::string_view kExcludedByDefault = "127.0.0.1/8,sppp";

std::uint32_t address_in(const sockaddr* address) {
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
}

// Open MPI is asked, since the choice may stand in one of its parameter files.
bool user_chose_interfaces() {
  if (std::getenv("OMPI_MCA_btl_tcp_if_include") != nullptr || std::getenv(kExcludeVariable) != nullptr) return true;
  const MpiSettings settings;
  return !settings.text("btl_tcp_if_include").value_or("").empty() ||
         settings.text("btl_tcp_if_exclude").value_or("") != kExcludedByDefault;
}

// The environment would override NCCL's files, so those are read too.
bool user_chose_for_nccl() {
  if (std::getenv(kNcclVariable) != nullptr || std::getenv("NCCL_COMM_ID") != nullptr) return true;
  const auto variable = [](const char* name) { return std::string(std::getenv(name) ? std::getenv(name) : ""); };
  for (const std::string& path :
       {variable("NCCL_CONF_FILE"), variable("HOME") + "/.nccl.conf", std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(kNcclVariable)) return true;
    }
  }
  return false;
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

// A list of exclusions would also switch off NCCL's preferences, and let it take the loopback.
std::string interfaces_for_nccl(const HostInterfaces& own, std::span<const std::uint32_t> duplicates) {
  std::set<std::string> unusable;
  for (const Interface& one : own.interfaces) {
    if (std::ranges::count(duplicates, one.address) > 0) unusable.insert(one.name);
  }
  std::map<int, std::set<std::string>> by_preference;
  for (const Interface& one : own.interfaces) {
    const bool last_resort = one.name.starts_with("docker") || one.name.starts_with("virbr");
    if (!unusable.contains(one.name))
      by_preference[one.name.starts_with("ib") ? 0 : 1 + int{last_resort}].insert(one.name);
  }
  if (unusable.empty() || by_preference.empty()) return {};
  return fmt::format("={}", fmt::join(by_preference.begin()->second, ","));
}

std::string leave_out_unusable_interfaces(const HostInterfaces& own, std::span<const HostInterfaces> hosts) {
  const std::vector<std::uint32_t> duplicates = duplicate_addresses(hosts);
  if (const std::string names = interfaces_for_nccl(own, duplicates); !names.empty() && !user_chose_for_nccl()) {
    if (setenv(kNcclVariable, names.c_str(), 1) != 0) throw std::bad_alloc();
  }
  if (duplicates.empty() || user_chose_interfaces()) return {};
  const auto is_duplicate = [&](const Interface& one) { return std::ranges::binary_search(duplicates, one.address); };

  std::string excluded(kExcludedByDefault);
  for (const Interface& interface : own.interfaces) {
    if (is_duplicate(interface)) excluded += "," + interface.name;
  }
  if (setenv(kExcludeVariable, excluded.c_str(), 1) != 0) throw std::bad_alloc();

  std::set<std::string> names;
  for (const HostInterfaces& host : hosts) {
    for (const Interface& one : host.interfaces) {
      if (is_duplicate(one)) names.insert(fmt::format("{} ({})", one.name, format_address(one.address)));
    }
  }
  return fmt::format("leaving out {}, since an address that several hosts have cannot connect them",
                     format_list(std::vector(names.begin(), names.end())));
}

}  // namespace lockstep

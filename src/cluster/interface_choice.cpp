#include "cluster/interface_choice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <set>

#include "cluster/mpi.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* kExcludeVariable = "OMPI_MCA_btl_tcp_if_exclude";
constexpr const char* kNcclVariable = "NCCL_SOCKET_IFNAME";
constexpr std::string_view kExcludedByDefault = "127.0.0.1/8,sppp";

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

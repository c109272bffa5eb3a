#include "watch/script/host_lookup.hpp"

#include <dlfcn.h>
#include <netdb.h>

#include <array>
#include <cstdlib>
#include <memory>

namespace lockstep {
namespace {

// The PMIx standard's ABI. The wheel cannot link PMIx, since it must use the very library that MPI has loaded.
constexpr std::uint16_t kPmixBool = 1;
constexpr std::uint16_t kPmixString = 3;

struct PmixProc {
  std::array<char, 256> name{};
  std::uint32_t rank = 0;
};

struct PmixValue {
  std::uint16_t type = 0;
  union {
    bool flag;
    char* string;
    std::array<std::uint64_t, 3> largest;
  } data{};
};

struct PmixInfo {
  std::array<char, 512> key{};
  std::uint32_t flags = 0;
  PmixValue value;
};

template <class Function>
Function* in_pmix(const char* name) {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  return library ? reinterpret_cast<Function*>(dlsym(library.get(), name)) : nullptr;
}

}  // namespace

std::optional<std::uint32_t> resolve_host(const std::string& name) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return ntohl(reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_addr.s_addr);
}

bool mpi_has_pmix() {
  auto* const is_initialized = in_pmix<int()>("PMIx_Initialized");
  return is_initialized != nullptr && is_initialized() != 0;
}

std::vector<std::string> hosts_from_mpis_pmix(const std::string& job, int ranks) {
  auto* const get = in_pmix<int(const PmixProc*, const char*, const PmixInfo*, std::size_t, PmixValue**)>("PMIx_Get");
  if (get == nullptr || !mpi_has_pmix()) return {};
  const PmixInfo only_local{.key{"pmix.optional"}, .value{kPmixBool, {.flag = true}}};
  PmixProc process;
  job.copy(process.name.data(), process.name.size() - 1);
  std::vector<std::string> hosts;
  for (; std::ssize(hosts) < ranks; ++process.rank) {
    PmixValue* value = nullptr;
    if (get(&process, "pmix.hname", &only_local, 1, &value) != 0 || value == nullptr || value->type != kPmixString)
      return {};
    hosts.emplace_back(value->data.string);
    std::free(value->data.string);
    std::free(value);
  }
  return hosts;
}

}  // namespace lockstep

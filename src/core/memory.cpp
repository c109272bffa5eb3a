#include "core/memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>
#include <new>

#include "core/cgroup.hpp"
#include "core/error.hpp"
#include "core/range.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

// Pages arrive zeroed and on first use, so that allocating is quick however large the size.
Buffer map_huge_pages(std::size_t bytes) {
  const std::size_t mapped_bytes = bytes + kHugePageBytes;
  void* const base = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  void* start = base;
  std::size_t room = mapped_bytes;
  std::align(kHugePageBytes, bytes, start, room);
  madvise(start, bytes, MADV_HUGEPAGE);  // Only advice: it fails on kernels without huge pages.
  return {start, bytes, [=](std::byte*) { munmap(base, mapped_bytes); }};
}

/// For a file of /proc with lines such as "MemTotal: 1024 kB".
std::optional<double> bytes_in(const char* file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string word; lines >> word;) {
    if (double kibibytes = 0; word == key && lines >> kibibytes) return kibibytes * 1024;
  }
  return {};
}

double memory_share(std::string_view key, int ranks_on_host) {
  const double host_bytes = bytes_in("/proc/meminfo", key).value_or(std::numeric_limits<double>::infinity());
  const double bytes = std::min(host_bytes, read_cgroup_limits().memory_bytes) / ranks_on_host;
  rlimit address_space{};
  return getrlimit(RLIMIT_AS, &address_space) == 0 ? std::min(bytes, static_cast<double>(address_space.rlim_cur))
                                                   : bytes;
}

}  // namespace

Buffer allocate_host(std::size_t bytes) {
  if (bytes >= kHugePageBytes) return map_huge_pages(bytes);
  constexpr std::align_val_t kAlignment{kCacheLineBytes};
  void* const data = ::operator new(bytes, kAlignment);
  std::memset(data, 0, bytes);
  return {data, bytes, [](std::byte* owned) { ::operator delete(owned, kAlignment); }};
}

double total_memory_share(int ranks_on_host) { return memory_share("MemTotal:", ranks_on_host); }

ResidentMemory ResidentMemory::measure() {
  const auto own = [](std::string_view key) { return bytes_in("/proc/self/status", key).value_or(0); };
  return {own("VmRSS:"), own("VmHWM:"), own("RssFile:")};
}

MemoryBudget MemoryBudget::share_of_host(int ranks_on_host) {
  return MemoryBudget(memory_share("MemAvailable:", ranks_on_host));
}

void MemoryBudget::reserve(double bytes, std::string_view what) {
  if (bytes > left_bytes()) {
    refuse("{} for {}: that needs {}, and {} has {} left", kNotEnoughMemory, what, format_bytes(bytes),
           left_bytes() < left_bytes_ ? "--memory-limit" : fmt::format("this rank's share of its {}", place_),
           format_bytes(left_bytes()));
  }
  left_bytes_ -= bytes;
  reserved_bytes_ += bytes;
}

}  // namespace lockstep

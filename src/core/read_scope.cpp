#include "core/read_scope.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <mutex>

namespace lockstep {
namespace {

std::mutex latest_read_mutex;
const ReadScope* latest_read = nullptr;
thread_local ReadScope* own_read = nullptr;

}  // namespace

ReadScope::ReadScope(const std::string& file, std::span<const std::byte> mapping) : file_(file), mapping_(mapping) {
  own_read = this;
  const std::lock_guard lock(latest_read_mutex);
  latest_read = this;
}

ReadScope::~ReadScope() {
  own_read = nullptr;
  const std::lock_guard lock(latest_read_mutex);
  if (latest_read == this) latest_read = nullptr;
}

std::string ReadScope::current_file() {
  const std::lock_guard lock(latest_read_mutex);
  return latest_read == nullptr ? "" : latest_read->file_;
}

// The whole mapping is replaced, since one page at a time could use up the process's mappings.
bool ReadScope::absorb_bus_error(void* address) {
  if (own_read == nullptr) return false;
  const std::span<const std::byte> mapping = own_read->mapping_;
  if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(mapping.data()) >= mapping.size())
    return false;
  own_read->has_lost_pages_ = 1;
  return mmap(const_cast<std::byte*>(mapping.data()), mapping.size(), PROT_READ,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

}  // namespace lockstep

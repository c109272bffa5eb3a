#include "stand_in/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/range.hpp"
#include "stand_in/settings.hpp"

namespace stand_in {
namespace {

constexpr std::size_t kArenaBytes = std::size_t{1} << 39;
constexpr std::size_t kPageBytes = 64 << 10;
constexpr std::size_t kMaxFilledBytes = 512 << 10;

void protect(std::byte* start, std::size_t bytes, int rights) {
  if (mprotect(start, bytes, rights) != 0) fail("mprotect failed");
}

template <class T>
T* reserve(std::size_t count, int rights) {
  void* const start = mmap(nullptr, count * sizeof(T), rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail("the host has too few addresses");
  return static_cast<T*>(start);
}

/// Addresses are not used again while any allocation lives, so a use after cudaFree finds none.
class Arena {
 public:
  Allocation* find(const void* address) const {
    const std::size_t page =
        (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start_)) / kPageBytes;
    return page < pages_.size() ? pages_[page] : nullptr;
  }

  Allocation& add(std::size_t bytes, bool is_pinned) {
    const std::size_t offset = pages_.size() * kPageBytes;
    auto* const allocation = new Allocation{start_ + offset, bytes, is_pinned, shadows_ + offset / 2};
    pages_.resize(pages_.size() + bytes / kPageBytes + 1, allocation);
    ++live_;
    return *allocation;
  }

  void remove(Allocation* allocation) {
    const std::size_t pages = allocation->bytes / kPageBytes + 1;
    std::fill_n(&pages_[static_cast<std::size_t>(allocation->data - start_) / kPageBytes], pages, nullptr);
    if (madvise(allocation->data, pages * kPageBytes, MADV_DONTNEED) != 0 ||
        madvise(allocation->shadows, pages * kPageBytes / 2 * sizeof(Shadow), MADV_DONTNEED) != 0)
      fail("madvise failed");
    delete allocation;
    if (--live_ == 0) pages_.clear();
  }

  void protect_all(int rights) const { protect(start_, pages_.size() * kPageBytes, rights); }

 private:
  std::byte* start_ = reserve<std::byte>(kArenaBytes, PROT_NONE);
  Shadow* shadows_ = reserve<Shadow>(kArenaBytes / 2, PROT_READ | PROT_WRITE);
  std::vector<Allocation*> pages_;
  std::size_t live_ = 0;
};

// They outlast all buffers, static ones included.
Arena& device = *new Arena;
Arena& pinned = *new Arena;

MemoryFigures figures{number_in("STAND_IN_GPU_MEMORY", std::size_t{4} << 30)};

// The driver gives large allocations whole pages of 2 MiB, and packs the others.
std::size_t bytes_taken_by(std::size_t bytes) { return lockstep::round_up(bytes, bytes > (1U << 20) ? 2 << 20 : 512); }

}  // namespace

void* allocate(std::size_t bytes, bool is_pinned, bool stays_untouched) {
  if (!is_pinned) {
    if (figures.used + bytes_taken_by(bytes) > figures.capacity) return nullptr;
    figures.peak = std::max(figures.peak, figures.used += bytes_taken_by(bytes));
  }
  const Allocation& allocation = (is_pinned ? pinned : device).add(bytes, is_pinned);
  if (is_pinned) protect(allocation.data, bytes, PROT_READ | PROT_WRITE);
  if (stays_untouched) return allocation.data;
  // Each page that is touched makes every later change of the protection slower.
  const std::size_t filled = std::min(bytes, kMaxFilledBytes);
  protect(allocation.data, filled, PROT_READ | PROT_WRITE);
  std::memset(allocation.data, 0xff, filled);
  if (!is_pinned) protect(allocation.data, filled, PROT_NONE);
  return allocation.data;
}

void release(void* data) {
  Allocation* const allocation = find_allocation(data, 0);
  if (allocation == nullptr || allocation->data != data) fail("{} was freed, and is no allocation", data);
  figures.used -= allocation->is_pinned ? 0 : bytes_taken_by(allocation->bytes);
  (allocation->is_pinned ? pinned : device).remove(allocation);
}

Allocation* find_allocation(const void* address, std::size_t bytes) {
  Allocation* found = device.find(address);
  if (found == nullptr) found = pinned.find(address);
  const bool holds_all =
      found != nullptr && static_cast<const std::byte*>(address) + bytes <= found->data + found->bytes;
  return holds_all ? found : nullptr;
}

void require_on_device(const void* address, std::size_t bytes, const char* what) {
  const Allocation* const allocation = find_allocation(address, bytes);
  if (allocation == nullptr || allocation->is_pinned)
    fail("{} of {} bytes lies outside any allocation on the device", what, bytes);
}

const MemoryFigures& memory_figures() { return figures; }

DeviceAccess::DeviceAccess() { device.protect_all(PROT_READ | PROT_WRITE); }
DeviceAccess::~DeviceAccess() { device.protect_all(PROT_NONE); }

}  // namespace stand_in

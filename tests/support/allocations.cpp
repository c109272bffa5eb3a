#include "support/allocations.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>

#include "core/memory.hpp"

namespace {
std::atomic<std::size_t> allocations = 0;
}

// AddressSanitizer owns malloc and offers a hook. Without it, we stand in front of glibc.
#ifdef LOCKSTEP_SANITIZE
extern "C" void __sanitizer_malloc_hook(const volatile void*, std::size_t) { ++allocations; }
#else
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}

void* calloc(std::size_t count, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_calloc(count, bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
#endif

namespace lockstep {

std::size_t heap_allocations() { return allocations; }

TEST(HeapAllocations, AreCounted) {
  const std::size_t before = heap_allocations();
  const Buffer buffer = allocate_host(100);
  EXPECT_GT(heap_allocations(), before);
}

}  // namespace lockstep

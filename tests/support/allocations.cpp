#include "support/allocations.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>

#include "core/memory.hpp"

namespace {

std::atomic<std::size_t> allocations = 0;
thread_local std::size_t allocations_of_this_thread = 0;

void count_allocation() {
  ++allocations;
  ++allocations_of_this_thread;
}

}  // namespace

// AddressSanitizer owns malloc and offers a hook. Without it, we stand in front of glibc.
#ifdef LOCKSTEP_SANITIZE
extern "C" void __sanitizer_malloc_hook(const volatile void*, std::size_t) { count_allocation(); }
#else
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  count_allocation();
  return __libc_malloc(bytes);
}

void* calloc(std::size_t count, std::size_t bytes) noexcept {
  count_allocation();
  return __libc_calloc(count, bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  count_allocation();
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
std::size_t heap_allocations_of_this_thread() { return allocations_of_this_thread; }

TEST(HeapAllocations, AreCounted) {
  const std::size_t before = heap_allocations();
  const std::size_t before_in_this_thread = heap_allocations_of_this_thread();
  const Buffer buffer = allocate_host(100);
  EXPECT_GT(heap_allocations(), before);
  EXPECT_GT(heap_allocations_of_this_thread(), before_in_this_thread);
}

}  // namespace lockstep

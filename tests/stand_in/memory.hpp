#pragma once

#include <cstddef>
#include <cstdint>

namespace stand_in {

/// Which threads last wrote and read two bytes. See race_detector.cpp.
struct Shadow {
  std::uint64_t writer;
  std::uint64_t reader;
};

/// What cudaMalloc or cudaHostAlloc gave.
struct Allocation {
  std::byte* data;
  std::size_t bytes;
  bool is_pinned;
  Shadow* shadows;
};

/// Null if the GPU is full. Unless `stays_untouched`, the memory starts with NaNs.
void* allocate(std::size_t bytes, bool is_pinned, bool stays_untouched);
void release(void* data);

/// The one that holds all these bytes, or null.
Allocation* find_allocation(const void* address, std::size_t bytes);

/// Ends the process unless they lie in one allocation on the device.
void require_on_device(const void* address, std::size_t bytes, const char* what);

struct MemoryFigures {
  std::size_t capacity;
  std::size_t used = 0;
  std::size_t peak = 0;
};
const MemoryFigures& memory_figures();

/// Device memory can be touched only while one of these lives. At any other time that is a segmentation fault.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

}  // namespace stand_in

#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace lockstep {

/// Owns a run of memory, on the host or on a device.
class Buffer {
 public:
  using Release = std::function<void(std::byte*)>;

  Buffer() = default;
  Buffer(void* data, std::size_t bytes, Release release)
      : data_(static_cast<std::byte*>(data), std::move(release)), bytes_(bytes) {}

  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_.get()), data_ ? bytes_ / sizeof(T) : 0};
  }
  std::span<float> floats() const { return as<float>(); }

 private:
  std::unique_ptr<std::byte, Release> data_;
  std::size_t bytes_ = 0;
};

inline constexpr std::size_t kCacheLineBytes = 64;
inline constexpr std::size_t kCacheLineFloats = kCacheLineBytes / sizeof(float);

/// Zeroed host memory on a cache line's boundary. Large runs get huge pages where the kernel has them.
Buffer allocate_host(std::size_t bytes);

/// For scratch memory on the host, whose contents need not last.
inline void grow(Buffer& buffer, std::size_t bytes) {
  if (buffer.as<std::byte>().size() < bytes) buffer = allocate_host(bytes);
}

/// An equal share of all that the host and this process's limits allow, used or not. It is the same in every run.
double total_memory_share(int ranks_on_host);

/// This process's resident set, in bytes.
struct ResidentMemory {
  double now = 0;
  double peak = 0;
  double of_files = 0;  ///< Of `now`, what the kernel can take back and read again.

  static ResidentMemory measure();
};

/// Refuses a size before it is allocated: Linux grants almost any request, and kills the process when it is used.
class MemoryBudget {
 public:
  explicit MemoryBudget(double bytes, const char* place = "host") : place_(place), left_bytes_(bytes) {}

  /// An equal share, among `ranks_on_host`, of what the host and this process's limits leave.
  static MemoryBudget share_of_host(int ranks_on_host);

  /// For --memory-limit, before anything is reserved.
  void limit_to(double bytes) { limit_ = bytes; }

  /// `bytes` is a double so that callers can multiply sizes from a file without overflow.
  void reserve(double bytes, std::string_view what);

  double reserved_bytes() const { return reserved_bytes_; }
  double left_bytes() const { return std::min(left_bytes_, limit_.value_or(kNoLimit) - reserved_bytes_); }
  /// Reserved or not, whatever the limit.
  double share_bytes() const { return left_bytes_ + reserved_bytes_; }

 private:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  const char* place_;
  double left_bytes_;
  double reserved_bytes_ = 0;
  std::optional<double> limit_;
};

}  // namespace lockstep

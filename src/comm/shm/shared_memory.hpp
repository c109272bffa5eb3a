#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "cluster/runtime.hpp"
#include "core/memory.hpp"

namespace lockstep {

inline constexpr std::uint64_t kMpiShmBytesPerRank = 4 << 20;  ///< Open MPI's btl_vader_segment_size.

/// What this process may still write to /dev/shm.
std::uint64_t shm_free_bytes();

/// An address that means the same to all ranks of a host.
struct Place {
  std::uint64_t window = 0;
  std::uint64_t offset = 0;
};

/// MPI windows that the ranks of a host share. All ranks of the job allocate and free them together.
class SharedMemory {
 public:
  enum class Copies { one_for_each_rank, one_for_the_host };

  explicit SharedMemory(Runtime& runtime) : runtime_(runtime) {}

  /// A host that lacks room for `bytes_each` for each of its ranks and `bytes_common` once, described for people.
  /// The answer is the same on all ranks. Ask first: MPI fails on one rank, and leaves the others waiting.
  std::optional<std::string> find_shortage(std::size_t bytes_each, std::size_t bytes_common);

  /// Why MPI cannot share memory at all, on any host. All ranks call it.
  std::optional<std::string> find_refusal();

  /// Zeroed, and on a page's boundary.
  Buffer allocate(std::size_t bytes, Copies copies);

  /// Nothing for private memory.
  std::optional<Place> locate(const void* address) const;
  std::byte* address_of(Place place) const { return windows_.at(place.window).memory.data() + place.offset; }

  /// Another rank's copy of a buffer.
  std::byte* copy_of(const Buffer& buffer, int local_rank) const;

 private:
  struct Window {
    std::span<std::byte> memory;
    std::size_t stride = 0;  ///< Between the ranks' copies.
    MpiWindow handle;
    Buffer unshared;  ///< In place of `handle`, for a rank that is alone on its host.
  };

  Window open_window(std::size_t bytes) const;

  Runtime& runtime_;
  std::map<std::uint64_t, Window> windows_;
  std::uint64_t windows_opened_ = 0;
};

}  // namespace lockstep

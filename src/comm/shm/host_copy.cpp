#include "comm/shm/host_copy.hpp"

#include <sys/shm.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kSharingFrozen = "sharing the frozen weights";

/// Ranks in separate containers may know another segment by the same id, so a random token follows the contents.
struct Segment {
  std::int64_t id = -1;
  std::uint64_t token = 0;
};

Buffer attach_segment(const Segment& segment, std::size_t bytes, int flags) {
  const auto id = static_cast<int>(segment.id);
  shmid_ds status{};
  if (id < 0 || shmctl(id, IPC_STAT, &status) != 0 || status.shm_segsz != bytes + sizeof segment.token) return {};
  void* const base = shmat(id, nullptr, flags);
  if (reinterpret_cast<std::intptr_t>(base) == -1) return {};
  return {base, bytes, [](std::byte* start) { shmdt(start); }};
}

// Linux lets others attach a segment that is marked for removal, so it is marked at once, and a kill leaves nothing.
Buffer create_segment(Segment& segment, std::size_t bytes) {
  const int id = shmget(IPC_PRIVATE, bytes + sizeof segment.token, IPC_CREAT | 0600);
  if (id < 0) return {};
  std::random_device random;
  segment = {id, std::uint64_t{random()} << 32 | random()};
  Buffer memory = attach_segment(segment, bytes, 0);
  require_call(shmctl(id, IPC_RMID, nullptr) == 0, "mark shared memory for removal");
  if (std::byte* const start = memory.as<std::byte>().data())
    std::memcpy(start + bytes, &segment.token, sizeof segment.token);
  return memory;
}

}  // namespace

HostCopy allocate_host_copy(Job& job, std::size_t bytes) {
  const Layout& layout = job.runtime().layout();
  const std::vector<int>& neighbours = job.runtime().host().ranks;
  const bool is_first = job.rank() == neighbours.front();
  Segment segment;
  Buffer memory = is_first && neighbours.size() > 1 ? create_segment(segment, bytes) : Buffer();
  segment = all_gather_value(job, segment, kSharingFrozen)[neighbours.front()];
  if (!is_first) memory = attach_segment(segment, bytes, SHM_RDONLY);
  const std::byte* const start = memory.as<std::byte>().data();
  const bool has_it = start != nullptr && std::memcmp(start + bytes, &segment.token, sizeof segment.token) == 0;

  const std::vector<int> lacking = ranks_where(job, neighbours.size() > 1 && !has_it, kSharingFrozen);
  if (!lacking.empty()) {
    job.note(
        fmt::format("warning: each rank on {} keeps its own copy of the frozen weights, since they cannot share "
                    "System V memory; see kernel.shmmax, or the containers' IPC namespaces",
                    layout.host_of(lacking.front()).name));
  }
  if (!has_it || std::ranges::find_first_of(neighbours, lacking) != neighbours.end()) return {allocate_host(bytes)};
  return {std::move(memory), is_first, neighbours.size()};
}

}  // namespace lockstep

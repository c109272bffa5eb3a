#include "comm/shm/shared_memory.hpp"

#include <fmt/format.h>

#include <unistd.h>
#include <algorithm>
#include <filesystem>

#include "core/range.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPageBytes = 4096;
constexpr const char* kBackingFolder = "/dev/shm";

// Open MPI wants a twentieth to spare, and its own segments fill only as they are used.
constexpr double kSpareShare = 0.06;

}  // namespace

std::uint64_t shm_free_bytes() {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(kBackingFolder, error);
  return error || access(kBackingFolder, W_OK) != 0 ? 0 : space.available;
}

// A site may have chosen one-sided components that have no shared windows. All ranks of a host then fail alike.
std::optional<std::string> SharedMemory::find_refusal() {
  std::vector<std::string> all;
  runtime_.checked("trying a shared window", 0, [&] {
    void* base = nullptr;
    MPI_Win handle = MPI_WIN_NULL;
    const bool works =
        runtime_.host().ranks.size() == 1 ||
        MPI_Win_allocate_shared(0, 1, MPI_INFO_NULL, runtime_.host_world(), &base, &handle) == MPI_SUCCESS;
    const MpiWindow window = works && handle != MPI_WIN_NULL ? MpiWindow(handle) : MpiWindow();
    all = all_gather_texts(works ? "" : "MPI on " + runtime_.host().name + " has no shared windows", runtime_.world());
  });
  const auto refusal = std::ranges::find_if_not(all, &std::string::empty);
  return refusal == all.end() ? std::nullopt : std::optional(*refusal);
}

std::optional<std::string> SharedMemory::find_shortage(std::size_t bytes_each, std::size_t bytes_common) {
  const Host& host = runtime_.host();
  const auto ranks = static_cast<double>(host.ranks.size());
  const double needed =
      (static_cast<double>(bytes_each) * ranks + static_cast<double>(bytes_common)) * (1 + kSpareShare) +
      ranks * kMpiShmBytesPerRank;
  std::string own;
  std::vector<std::string> all;
  runtime_.checked("looking for room in /dev/shm", bytes_each, [&] {
    const auto free = static_cast<double>(shm_free_bytes());
    if (ranks > 1 && runtime_.rank() == host.ranks.front() && free < needed) {
      own = fmt::format("{} on {} has {} free, and shared memory needs {}", kBackingFolder, host.name,
                        format_bytes(free), format_bytes(needed));
    }
    all = all_gather_texts(own, runtime_.world());
  });
  const auto shortage = std::ranges::find_if_not(all, &std::string::empty);
  return shortage == all.end() ? std::nullopt : std::optional(*shortage);
}

SharedMemory::Window SharedMemory::open_window(std::size_t bytes) const {
  Window window;
  MPI_Comm host = runtime_.host_world();
  if (size_of(host) == 1) {
    window.unshared = allocate_host(bytes);
    window.memory = window.unshared.as<std::byte>();
    return window;
  }
  void* base = nullptr;
  MPI_Win handle = MPI_WIN_NULL;
  auto size = static_cast<MPI_Aint>(rank_in(host) == 0 ? bytes + kPageBytes : 0);
  check_mpi(MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, host, &base, &handle), "MPI_Win_allocate_shared");
  window.handle = MpiWindow(handle);
  int unit = 0;
  check_mpi(MPI_Win_shared_query(handle, 0, &size, &unit, &base), "MPI_Win_shared_query");
  // The base is not aligned, but lies at the same place in its page for every rank.
  auto room = static_cast<std::size_t>(size);
  window.memory = {static_cast<std::byte*>(std::align(kPageBytes, bytes, base, room)), bytes};
  return window;
}

Buffer SharedMemory::allocate(std::size_t bytes, Copies copies) {
  const int local_rank = rank_in(runtime_.host_world());
  const std::size_t local_ranks = runtime_.host().ranks.size();
  const std::size_t padded = round_up(std::max<std::size_t>(bytes, 1), kPageBytes);
  const bool each = copies == Copies::one_for_each_rank;

  const std::uint64_t number = ++windows_opened_;
  Window& window = windows_[number];
  runtime_.checked("allocating shared memory", bytes, [&] { window = open_window(padded * (each ? local_ranks : 1)); });
  window.stride = each ? padded : 0;

  // The first touch takes a page from /dev/shm, and puts it in the memory nearest to the rank.
  runtime_.activity().begin_phase("clearing shared memory", Renewal::by_cpu_time);
  std::ranges::fill(slice(window.memory, part_of({0, window.memory.size()}, local_rank, local_ranks, kPageBytes)),
                    std::byte{});
  runtime_.checked("clearing shared memory", 0, [] {});

  return {&window.memory[local_rank * window.stride], bytes, [this, number](std::byte*) {
            // Freeing waits for the others, who may never come to a rank that is failing.
            if (std::uncaught_exceptions() > 0) return;
            runtime_.blocking("freeing shared memory", 0, [&] { windows_.erase(number); });
          }};
}

std::optional<Place> SharedMemory::locate(const void* address) const {
  for (const auto& [number, window] : windows_) {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(window.memory.data());
    if (offset < window.memory.size()) return Place{number, offset};
  }
  return {};
}

std::byte* SharedMemory::copy_of(const Buffer& buffer, int local_rank) const {
  const Window& window = windows_.at(locate(buffer.as<std::byte>().data()).value().window);
  return &window.memory[local_rank * window.stride];
}

}  // namespace lockstep

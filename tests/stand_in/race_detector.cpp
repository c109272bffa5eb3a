// The kernels are compiled with -fsanitize=thread, and linked to the hooks below in place of the sanitizer's own.
//
// Each thread gets a new number in each interval between its block's barriers. The numbers only grow, so comparing one
// with the starts of the launch, the block and the interval tells when it ran.

#include "stand_in/race_detector.hpp"

#include <utility>
#include <vector>

#include "stand_in/memory.hpp"
#include "stand_in/settings.hpp"

// The linker defines these. Shared memory has a section of its own.
extern "C" {
extern std::byte __executable_start[], _end[];
[[gnu::weak]] extern std::byte __start_stand_in_shared[], __stop_stand_in_shared[];
}

namespace stand_in {
namespace {

constexpr std::size_t kSeveralThreads = 1024;  ///< As a reader's place in an interval. No block has more.

std::size_t next_number = 1;
thread_local RaceDetector* active = nullptr;

std::vector<Shadow>& shadows_of_shared_memory() {
  static std::vector<Shadow> shadows((__stop_stand_in_shared - __start_stand_in_shared) / 2);
  return shadows;
}

bool lies_in(const void* address, const void* start, const void* end) {
  return std::greater_equal<>()(address, start) && std::less<>()(address, end);
}

void on_access(const void* address, std::size_t bytes, bool writes) {
  if (active != nullptr) active->check(address, bytes, writes);
}

}  // namespace

RaceDetector::RaceDetector(std::string_view kernel) : kernel_(kernel), launch_start_(next_number) { active = this; }
RaceDetector::~RaceDetector() { active = nullptr; }

void RaceDetector::begin_block() {
  pass_barrier();
  block_start_ = interval_start_;
}

void RaceDetector::pass_barrier() { interval_start_ = std::exchange(next_number, next_number + kSeveralThreads + 1); }

void RaceDetector::check(const void* address, std::size_t bytes, bool writes) {
  const bool is_shared = lies_in(address, __start_stand_in_shared, __stop_stand_in_shared);
  // The program's image has the threads' stacks, the launch's parameters and the constants.
  if (!is_shared && lies_in(address, __executable_start, _end)) return;
  Shadow* shadows = shadows_of_shared_memory().data();
  const std::byte* start = __start_stand_in_shared;
  if (!is_shared) {
    Allocation* const allocation = find_allocation(address, bytes);
    if (allocation == nullptr) fail("{} {} outside any allocation", kernel_, writes ? "writes" : "reads");
    shadows = allocation->shadows;
    start = allocation->data;
  }
  const auto offset = static_cast<std::size_t>(static_cast<const std::byte*>(address) - start);
  for (std::size_t at = offset / 2; 2 * at < offset + bytes; ++at) check(shadows[at], writes, is_shared);
}

void RaceDetector::check(Shadow& shadow, bool writes, bool is_shared) {
  const auto in_other_block = [&](std::size_t other) {
    return !is_shared && other >= launch_start_ && other < block_start_;
  };
  const auto is_beside = [&](std::size_t other) { return other >= interval_start_ && other != thread_; };
  const auto races = [&](std::size_t other) { return in_other_block(other) || is_beside(other); };
  if (races(shadow.writer) || (writes && races(shadow.reader)))
    fail("{} has a race in {} memory", kernel_, is_shared ? "shared" : "global");
  if (is_shared && !writes && shadow.writer < block_start_)
    fail("{} reads shared memory that its block has not written", kernel_);
  if (!is_shared && shadow.writer < launch_start_ && (writes || shadow.reader < launch_start_)) bytes_moved_ += 2;
  if (writes) {
    shadow.writer = thread_;
  } else if (!in_other_block(shadow.reader)) {
    shadow.reader = is_beside(shadow.reader) ? interval_start_ + kSeveralThreads : thread_;
  }
}

void require_aligned(const void* address, std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0)
    fail("an access of {} bytes is misaligned", alignment);
}

}  // namespace stand_in

#define STAND_IN_HOOKS(bytes)                                                                      \
  void __tsan_read##bytes(void* address) { stand_in::on_access(address, bytes, false); }           \
  void __tsan_write##bytes(void* address) { stand_in::on_access(address, bytes, true); }           \
  void __tsan_unaligned_read##bytes(void* address) { stand_in::on_access(address, bytes, false); } \
  void __tsan_unaligned_write##bytes(void* address) { stand_in::on_access(address, bytes, true); }

extern "C" {
STAND_IN_HOOKS(1)
STAND_IN_HOOKS(2)
STAND_IN_HOOKS(4)
STAND_IN_HOOKS(8)
STAND_IN_HOOKS(16)
void __tsan_read_range(void* address, std::size_t bytes) { stand_in::on_access(address, bytes, false); }
void __tsan_write_range(void* address, std::size_t bytes) { stand_in::on_access(address, bytes, true); }
void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void** /*pointer*/) {}
void __tsan_vptr_update(void** /*pointer*/, void* /*value*/) {}
}

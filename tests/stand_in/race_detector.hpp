#pragma once

#include <cstddef>
#include <string_view>

namespace stand_in {

/// Checks each load and store of one launch, while it lives. Two threads race if they touch the same bytes, one of
/// them writes, and no barrier of their block lies between. A shuffle orders nothing.
class RaceDetector {
 public:
  explicit RaceDetector(std::string_view kernel);
  RaceDetector(const RaceDetector&) = delete;
  RaceDetector& operator=(const RaceDetector&) = delete;
  ~RaceDetector();

  void begin_block();
  void pass_barrier();
  void switch_to(unsigned thread) { thread_ = interval_start_ + thread; }

  void check(const void* address, std::size_t bytes, bool writes);

  /// Those that it has read, and those that it has written. A cache would serve any repeats.
  std::size_t bytes_moved() const { return bytes_moved_; }

 private:
  void check(struct Shadow& shadow, bool writes, bool is_shared);

  std::string_view kernel_;
  std::size_t launch_start_;
  std::size_t block_start_ = 0;
  std::size_t interval_start_ = 0;
  std::size_t thread_ = 0;
  std::size_t bytes_moved_ = 0;
};

void require_aligned(const void* address, std::size_t alignment);

}  // namespace stand_in

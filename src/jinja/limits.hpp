#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <stdexcept>

namespace lockstep::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
/// Of expressions, blocks, macro calls and values.
inline constexpr std::size_t kMaxNesting = 200;
/// Of one value, and of the output.
inline constexpr std::size_t kMaxBytes = std::size_t{64} << 20;
/// In one rendering. A step evaluates one node, or handles one item or `kItemBytes` of text.
inline constexpr std::size_t kMaxSteps = 10'000'000;
/// What an item of a list or a dict counts for, beside its contents.
inline constexpr std::size_t kItemBytes = 64;

/// An error whose line is added by whoever catches it.
struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> message, Args&&... args) {
  throw Fault(fmt::format(message, std::forward<Args>(args)...));
}

inline void check_size(std::size_t bytes) {
  if (bytes > kMaxBytes) fault("a value or the output is larger than the limit of {} MiB", kMaxBytes >> 20);
}

inline void check_nesting(std::size_t depth) {
  if (depth > kMaxNesting) fault("the nesting is deeper than the limit of {}", kMaxNesting);
}

/// Counts one more level of recursion while it lives.
class NestingScope {
 public:
  explicit NestingScope(std::size_t& depth) : depth_(depth) { check_nesting(++depth_); }
  NestingScope(const NestingScope&) = delete;
  NestingScope& operator=(const NestingScope&) = delete;
  ~NestingScope() { --depth_; }

 private:
  std::size_t& depth_;
};

}  // namespace lockstep::jinja

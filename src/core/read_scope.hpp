#pragma once

#include <csignal>
#include <cstddef>
#include <span>
#include <string>

namespace lockstep {

/// Marks a read that no phase names, so that a report can name its file if it stalls. Any thread may have one.
class ReadScope {
 public:
  /// Within the scope, a page of `mapping` that cannot be read gives zeros, and not a crash.
  explicit ReadScope(const std::string& file, std::span<const std::byte> mapping = {});
  ReadScope(const ReadScope&) = delete;
  ReadScope& operator=(const ReadScope&) = delete;
  ~ReadScope();

  bool has_lost_pages() const { return has_lost_pages_ != 0; }

  /// The file of the scope that was opened last, or empty once that scope has closed.
  static std::string current_file();

  /// For the handler of SIGBUS. Returns whether the thread can continue.
  static bool absorb_bus_error(void* address);

 private:
  const std::string& file_;
  std::span<const std::byte> mapping_;
  volatile std::sig_atomic_t has_lost_pages_ = 0;
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cluster/runtime.hpp"

namespace lockstep {

/// An all-gather of one number, at which a rank that is still at work can see how many others have arrived. Each rank
/// writes to all, since one that passed the news on would do so only between its own pieces of work.
class FinishLine {
 public:
  explicit FinishLine(Runtime& runtime);

  /// Since this rank last crossed. It does not wait for the others.
  std::size_t arrivals();

  /// Waits for all ranks, and gives each one's `number`.
  std::span<const std::uint64_t> cross(std::uint64_t number, std::string_view label);

 private:
  void listen();

  Runtime& runtime_;
  Communicator world_;
  std::vector<std::uint64_t> numbers_;
  std::vector<MPI_Request> requests_;  ///< None just after crossing. A rank that fails leaves them to its exit.
  std::vector<int> arrived_;
};

}  // namespace lockstep

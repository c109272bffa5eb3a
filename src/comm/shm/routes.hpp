#pragma once

#include <vector>

#include "cluster/layout.hpp"
#include "core/range.hpp"

namespace lockstep {

/// Who handles which part of a buffer, as one rank sees it.
///
/// Every rank owns one part. On each other host that part has an agent, a rank that sends the owner its host's sum and
/// gets the total back. So only sums cross the network, and all ranks share that work, however many each host has.
class Routes {
 public:
  struct Client {
    int rank;
    std::size_t part;
  };

  Routes(const Layout& layout, int rank);

  std::size_t own_part() const { return own_part_; }

  /// The agents of this rank's part, in the order of their hosts.
  const std::vector<int>& agents() const { return agents_; }

  /// The ranks on other hosts whose agent this one is.
  const std::vector<Client>& clients() const { return clients_; }

  /// Parts start a whole number of cache lines from the start.
  Range bytes_of(std::size_t part, std::size_t bytes) const;

 private:
  std::size_t parts_;
  std::size_t own_part_ = 0;
  std::vector<int> agents_;
  std::vector<Client> clients_;
};

}  // namespace lockstep

#pragma once

#include <string>
#include <vector>

namespace lockstep {

struct Host {
  std::string name;
  std::vector<int> ranks;  ///< Ascending. They can share memory.
};

/// Which ranks run where. Hosts are in the order of their first ranks.
struct Layout {
  std::vector<Host> hosts;
  std::vector<int> host_of_rank;

  const Host& host_of(int rank) const { return hosts[host_of_rank[rank]]; }
};

}  // namespace lockstep

#include "comm/shm/routes.hpp"

#include <algorithm>

#include "core/memory.hpp"

namespace lockstep {

Routes::Routes(const Layout& layout, int rank) : parts_(layout.host_of_rank.size()) {
  const Host& home = layout.host_of(rank);
  const auto agent_on = [](const Host& host, std::size_t part) { return host.ranks[part % host.ranks.size()]; };
  std::size_t part = 0;
  for (const Host& host : layout.hosts) {
    for (const int owner : host.ranks) {
      if (owner == rank) own_part_ = part;
      if (&host != &home && agent_on(home, part) == rank) clients_.push_back({owner, part});
      ++part;
    }
  }
  for (const Host& host : layout.hosts) {
    if (&host != &home) agents_.push_back(agent_on(host, own_part_));
  }
  // Each host starts with the next one, so that they do not all write to the first at once.
  std::rotate(clients_.begin(), std::ranges::upper_bound(clients_, own_part_, {}, &Client::part), clients_.end());
}

Range Routes::bytes_of(std::size_t part, std::size_t bytes) const {
  return part_of({0, bytes}, part, parts_, kCacheLineBytes);
}

}  // namespace lockstep

#pragma once

#include <algorithm>
#include <map>
#include <vector>

namespace lockstep {

/// The ranks that share each key, with the keys in the order of `ranks`. Those with an empty key are left out.
template <class Function>
auto group_ranks(const std::vector<int>& ranks, Function key_of) {
  using Key = decltype(key_of(0));
  std::vector<std::pair<Key, std::vector<int>>> groups;
  std::map<Key, std::size_t> places;
  for (const int rank : ranks) {
    const Key key = key_of(rank);
    if (key.empty()) continue;
    const std::size_t place = places.try_emplace(key, groups.size()).first->second;
    if (place == groups.size()) groups.push_back({key, {}});
    groups[place].second.push_back(rank);
  }
  for (auto& [key, members] : groups) std::ranges::sort(members);
  return groups;
}

}  // namespace lockstep

#pragma once

#include <cmath>

#include "kernels/grid.hpp"
#include "kernels/pack.hpp"

namespace lockstep {

template <class Group, class T>
LOCKSTEP_HOST_DEVICE void store_once(const Group& group, T* target, const T& value) {
  group.each(1, [&](std::size_t) { *target = value; });
}

/// A row that a group's lanes go through in packs. Places count from its start.
template <class Group>
struct SharedRow {
  const Group& group;
  std::size_t start;
  std::size_t columns;

  LOCKSTEP_HOST_DEVICE Pack load(In tensor, PackPlace at) const { return group.load(tensor, at + start); }

  template <class Make>
  LOCKSTEP_HOST_DEVICE void store(Out tensor, const Make& make) const {
    group.each(pack_count(columns), [&](std::size_t index) {
      const PackPlace at = group.place(index, columns);
      group.store(tensor, at + start, make(at));
    });
  }

  /// The sum over the row of the packs that `make` gives.
  template <class Make>
  LOCKSTEP_HOST_DEVICE float sum(const Make& make) const {
    return group_sum(group, pack_count(columns), [&](std::size_t index) {
      const PackPlace at = group.place(index, columns);
      const Pack pack = make(at);
      return at.sum([&](unsigned i) { return pack[i]; });
    });
  }

  /// Of a term for each of a tensor's values.
  template <class Term>
  LOCKSTEP_HOST_DEVICE float sum(In tensor, const Term& term) const {
    return sum([&](PackPlace at) {
      const Pack values = load(tensor, at);
      return make_pack([&](unsigned i) { return term(values[i]); });
    });
  }

  template <class... Terms>
  LOCKSTEP_HOST_DEVICE float mean(const Terms&... terms) const {
    return sum(terms...) / static_cast<float>(columns);
  }

  /// The row's largest value that is not NaN, from the place `first` on.
  LOCKSTEP_HOST_DEVICE float largest(In tensor, std::size_t first = 0) const {
    const auto larger = [](float left, float right) { return fmaxf(left, right); };
    return group.fold(pack_count(columns), -INFINITY, larger, [&](std::size_t index) {
      const PackPlace at = group.place(index, columns);
      const Pack values = load(tensor, at);
      float maximum = -INFINITY;
      for (unsigned i = 0; i < kPack; ++i)
        maximum = i < at.count && at.first + i >= first ? fmaxf(maximum, values[i]) : maximum;
      return maximum;
    });
  }
};

}  // namespace lockstep

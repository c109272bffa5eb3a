#pragma once

// A warp has two calls, which all its lanes make together:
//   each(count, action)                 calls `action` once for each place, on one lane or another
//   fold(count, start, combine, term)   combines all places' terms in a fixed order, and gives every lane the result
// A place falls to the same lane in every call, so a lane may read back what it wrote.

#include <cmath>

#include "kernels/grid.hpp"
#include "kernels/pack.hpp"

namespace lockstep {

template <class Warp, class T>
LOCKSTEP_HOST_DEVICE void store_once(const Warp& warp, T* target, const T& value) {
  warp.each(1, [&](std::size_t) { *target = value; });
}

/// A row that a warp's lanes go through in packs. Places count from its start.
template <class Warp>
struct WarpRow {
  const Warp& warp;
  std::size_t start;
  std::size_t columns;

  LOCKSTEP_HOST_DEVICE Pack load(In tensor, PackPlace at) const { return tensor.load(at + start); }

  template <class Make>
  LOCKSTEP_HOST_DEVICE void store(Out tensor, const Make& make) const {
    warp.each(pack_count(columns), [&](std::size_t index) {
      const PackPlace at = pack_place(index, columns);
      tensor.store(at + start, make(at));
    });
  }

  /// The sum over the row of the packs that `make` gives.
  template <class Make>
  LOCKSTEP_HOST_DEVICE float sum(const Make& make) const {
    return warp_sum(warp, pack_count(columns), [&](std::size_t index) {
      const PackPlace at = pack_place(index, columns);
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
    return warp.fold(pack_count(columns), -INFINITY, larger, [&](std::size_t index) {
      const PackPlace at = pack_place(index, columns);
      const Pack values = load(tensor, at);
      float maximum = -INFINITY;
      for (unsigned i = 0; i < kPack; ++i)
        maximum = i < at.count && at.first + i >= first ? fmaxf(maximum, values[i]) : maximum;
      return maximum;
    });
  }
};

}  // namespace lockstep

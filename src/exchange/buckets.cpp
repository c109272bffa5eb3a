#include "exchange/buckets.hpp"

#include <algorithm>

#include "core/memory.hpp"

namespace lockstep {

std::vector<Range> cut_into_buckets(std::span<const std::size_t> layer_starts, Range whole, std::size_t min_floats,
                                    std::size_t max_floats) {
  std::vector<Range> buckets;
  std::size_t end = whole.end;
  const auto cut_from = [&](std::size_t begin) {
    const std::size_t pieces = ceil_div(ceil_div(end - begin, kCacheLineFloats), max_floats / kCacheLineFloats);
    for (std::size_t piece = pieces; piece-- > 0;)
      buckets.push_back(part_of({begin, end}, piece, pieces, kCacheLineFloats));
    end = begin;
  };
  // In the order of the backward pass.
  for (std::size_t i = layer_starts.size(); i-- > 0;) {
    if (layer_starts[i] >= whole.begin && end - layer_starts[i] >= min_floats) cut_from(layer_starts[i]);
  }
  cut_from(whole.begin);
  std::ranges::reverse(buckets);
  return buckets;
}

}  // namespace lockstep

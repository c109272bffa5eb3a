#include "exchange/buckets.hpp"

#include <algorithm>

namespace lockstep {

std::vector<Range> cut_into_buckets(std::span<const Stage> stages, std::size_t flat_size, std::size_t least_floats,
                                    std::size_t most_floats) {
  std::vector<Range> buckets;
  std::size_t end = flat_size;
  const auto cut_from = [&](std::size_t begin) {
    const std::size_t pieces = ceil_div(ceil_div(end - begin, kCacheLineFloats), most_floats / kCacheLineFloats);
    for (std::size_t piece = pieces; piece-- > 0;)
      buckets.push_back(part_of({begin, end}, piece, pieces, kCacheLineFloats));
    end = begin;
  };
  // In the order of the backward pass.
  for (std::size_t i = stages.size(); i-- > 0;) {
    const Range parameters = stages[i].parameters;
    if (!parameters.empty() && end - parameters.begin >= least_floats) cut_from(parameters.begin);
  }
  cut_from(0);
  std::ranges::reverse(buckets);
  return buckets;
}

}  // namespace lockstep

#include "data/shards.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lockstep {
namespace {

std::uint64_t scale(std::uint64_t value, std::uint64_t part, std::uint64_t whole) {
  __extension__ using Wide = unsigned __int128;
  return whole == 0 ? 0 : static_cast<std::uint64_t>(Wide{value} * part / whole);
}

}  // namespace

Shards::Shards(std::span<const std::uint64_t> rows) : starts_(rows.size() + 1) {
  std::inclusive_scan(rows.begin(), rows.end(), starts_.begin() + 1);
}

Shards::Draw Shards::draw(Range places, std::size_t shard) const {
  Draw draw{places};
  for (Range shards{0, count()}; shards.size() > 1;) {
    const Range first_half = part_of(shards, 0, 2);
    const Range theirs{scale(draw.places.begin, rows_in(first_half), rows_in(shards)),
                       scale(draw.places.end, rows_in(first_half), rows_in(shards))};
    if (shard < first_half.end) {
      draw.places = theirs;
      shards = first_half;
    } else {
      draw = {{draw.places.begin - theirs.begin, draw.places.end - theirs.end}, draw.before + theirs.size()};
      shards.begin = first_half.end;
    }
  }
  return draw;
}

// Each halving rounds by less than one.
std::size_t Shards::max_drawn(std::size_t length, std::size_t shard) const {
  return std::min({length, rows_of(shard), scale(length, rows_of(shard), total_rows()) + 1 + std::bit_width(count())});
}

}  // namespace lockstep

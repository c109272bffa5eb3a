#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// Interleaves shards of any sizes into one epoch, so that every run of it draws on each in proportion, and the whole
/// takes each row once. Places are split between the two halves of the shards, and so on within each half.
class Shards {
 public:
  struct Draw {
    Range places;            ///< In the shard's own order.
    std::size_t before = 0;  ///< How many the shards before it give.
  };

  explicit Shards(std::span<const std::uint64_t> rows);

  std::size_t count() const { return starts_.size() - 1; }
  std::uint64_t rows_of(std::size_t shard) const { return rows_in({shard, shard + 1}); }
  std::uint64_t total_rows() const { return starts_.back(); }

  /// What `shard` gives to `places` of the epoch.
  Draw draw(Range places, std::size_t shard) const;

  /// No run of `length` places draws more than this on `shard`.
  std::size_t max_drawn(std::size_t length, std::size_t shard) const;

 private:
  std::uint64_t rows_in(Range shards) const { return starts_[shards.end] - starts_[shards.begin]; }

  std::vector<std::uint64_t> starts_;
};

}  // namespace lockstep

#include "core/hash.hpp"

#include <xxhash.h>

#include "core/range.hpp"

namespace lockstep {

std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::uint64_t hash_in_pieces(std::span<const std::byte> bytes, std::uint64_t seed, Monitor& monitor) {
  for_each_run(bytes.size(), kHashPieceBytes, [&](Range piece) {
    seed = hash_bytes(slice(bytes, piece), seed);
    monitor.progress();
  });
  return seed;
}

}  // namespace lockstep

#include "core/hash.hpp"

#include <xxhash.h>

#include <memory>
#include <new>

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

// XXH3's calls fail only on a null state.
std::uint64_t hash_joined(std::span<const std::span<const std::byte>> parts, Monitor& monitor) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (XXH3_64bits_reset(state.get()) != XXH_OK) throw std::bad_alloc();
  for (const std::span<const std::byte> part : parts) {
    for_each_run(part.size(), kHashPieceBytes, [&](Range piece) {
      XXH3_64bits_update(state.get(), &part[piece.begin], piece.size());
      monitor.progress();
    });
  }
  return XXH3_64bits_digest(state.get());
}

}  // namespace lockstep

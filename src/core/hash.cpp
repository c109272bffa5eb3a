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
StreamingHash::StreamingHash() : state_(XXH3_createState(), XXH3_freeState) {
  if (XXH3_64bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
}

void StreamingHash::add(std::span<const std::byte> bytes, Monitor& monitor) {
  for_each_run(bytes.size(), kHashPieceBytes, [&](Range piece) {
    XXH3_64bits_update(state_.get(), &bytes[piece.begin], piece.size());
    monitor.progress();
  });
}

std::uint64_t StreamingHash::value() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace lockstep

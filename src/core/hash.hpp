#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "lockstep/monitor.hpp"

namespace lockstep {

/// XXH3, 64 bits. Pass one piece's hash as the next one's seed to hash a sequence.
std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed = 0);

/// For many bytes. It chains pieces of `kHashPieceBytes`, and checkpoints hold the result, so that size never changes.
inline constexpr std::size_t kHashPieceBytes = std::size_t{4} << 20;
std::uint64_t hash_in_pieces(std::span<const std::byte> bytes, std::uint64_t seed, Monitor& monitor);

/// What `hash_bytes` would give for these parts laid end to end.
std::uint64_t hash_joined(std::span<const std::span<const std::byte>> parts, Monitor& monitor);

inline std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(text)), seed);
}

}  // namespace lockstep

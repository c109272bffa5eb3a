#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "lockstep/monitor.hpp"

struct XXH3_state_s;

namespace lockstep {

/// XXH3, 64 bits. Pass one piece's hash as the next one's seed to hash a sequence.
std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed = 0);

/// For many bytes. It chains pieces of `kHashPieceBytes`, and checkpoints hold the result, so that size never changes.
inline constexpr std::size_t kHashPieceBytes = std::size_t{4} << 20;
std::uint64_t hash_in_pieces(std::span<const std::byte> bytes, std::uint64_t seed, Monitor& monitor);

/// Gives what `hash_bytes` would for all that has been added, laid end to end.
class StreamingHash {
 public:
  StreamingHash();
  void add(std::span<const std::byte> bytes, Monitor& monitor);
  std::uint64_t value() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

inline std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(text)), seed);
}

}  // namespace lockstep

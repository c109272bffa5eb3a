#include "core/tfrecord.hpp"

#include <bit>
#include <cstring>

#if defined(__SSE4_2__)
#include <nmmintrin.h>
#endif

namespace lockstep {
namespace {

template <class T>
std::string little_endian(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

}  // namespace

std::uint32_t masked_crc32c(std::string_view bytes) {
  std::uint32_t crc = ~0U;
#if defined(__SSE4_2__)
  for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    crc = static_cast<std::uint32_t>(_mm_crc32_u64(crc, word));
  }
#endif
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
  }
  return std::rotr(~crc, 15) + 0xa282ead8U;
}

std::string frame_record(std::string_view payload) {
  const std::string length = little_endian<std::uint64_t>(payload.size());
  return (length + little_endian(masked_crc32c(length))).append(payload) + little_endian(masked_crc32c(payload));
}

}  // namespace lockstep

#pragma once

// The framing of TFRecord files, which TensorBoard's event files also have.

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

/// CRC-32C, rotated and offset as the format has it.
std::uint32_t masked_crc32c(std::string_view bytes);

/// `payload` behind its length, with a checksum of each.
std::string frame_record(std::string_view payload);

}  // namespace lockstep

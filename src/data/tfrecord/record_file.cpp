#include "data/tfrecord/record_file.hpp"

#include <array>
#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/tfrecord.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kMaxRecordBytes = std::uint64_t{256} << 20;
constexpr std::size_t kChecksumBytes = sizeof(std::uint32_t);

// Takes the checksum off the end.
bool verify(std::string& bytes) {
  std::uint32_t checksum = 0;
  std::memcpy(&checksum, &bytes[bytes.size() - kChecksumBytes], kChecksumBytes);
  bytes.resize(bytes.size() - kChecksumBytes);
  return checksum == masked_crc32c(bytes);
}

// RFC 1950: the method is deflate, and the first two bytes are a multiple of 31.
bool starts_like_zlib(std::string_view bytes) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(bytes[i]); };
  return bytes.size() >= 2 && (byte(0) & 0x8f) == 8 && (256 * byte(0) + byte(1)) % 31 == 0;
}

}  // namespace

// A record's length can start like that too, but then its checksum follows.
RecordFile::RecordFile(const std::string& path, Monitor& monitor) : file_(path, monitor) {
  constexpr std::size_t kLengthAndChecksum = sizeof(std::uint64_t) + kChecksumBytes;
  std::string start = file_.peek(kLengthAndChecksum);
  if (!file_.compressed() && starts_like_zlib(start) && (start.size() < kLengthAndChecksum || !verify(start)))
    file_.unpack();
}

bool RecordFile::next(std::string& record) {
  std::uint64_t length = 0;
  record.resize(sizeof length + kChecksumBytes);
  const std::size_t found = file_.read(record);
  if (found == 0) return false;
  ++records_;
  start_ = end_;
  if (found < record.size()) refuse("{}: the file is cut short", place());
  if (!verify(record)) {
    refuse("{}: the length fails its checksum, so the file is {}", place(),
           records_ == 1 ? "damaged, or no TFRecord" : "damaged");
  }
  std::memcpy(&length, record.data(), sizeof length);
  if (length > kMaxRecordBytes) {
    refuse("{}: it has {}, and the limit is {}", place(), format_count(length, "byte"), format_bytes(kMaxRecordBytes));
  }
  record.resize(length + kChecksumBytes);
  if (file_.read(record) < record.size()) refuse("{}: the file is cut short", place());
  if (!verify(record)) refuse("{}: the contents fail their checksum, so the file is damaged", place());
  end_ += sizeof length + length + 2 * kChecksumBytes;
  return true;
}

std::string RecordFile::place() const {
  return fmt::format("{}, record {} (at byte {})", file_.name(), records_, start_);
}

}  // namespace lockstep

#include "data/tfrecord/record_file.hpp"

#include <array>
#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/tfrecord.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kMostRecordBytes = std::uint64_t{256} << 20;
constexpr std::size_t kChecksumBytes = sizeof(std::uint32_t);

// Takes the checksum off the end.
bool verify(std::string& bytes) {
  std::uint32_t checksum = 0;
  std::memcpy(&checksum, &bytes[bytes.size() - kChecksumBytes], kChecksumBytes);
  bytes.resize(bytes.size() - kChecksumBytes);
  return checksum == masked_crc32c(bytes);
}

}  // namespace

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
           records_ == 1 ? "damaged, or no TFRecord, or compressed with something other than gzip" : "damaged");
  }
  std::memcpy(&length, record.data(), sizeof length);
  if (length > kMostRecordBytes) {
    refuse("{}: it has {}, and the limit is {}", place(), format_count(length, "byte"), format_bytes(kMostRecordBytes));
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

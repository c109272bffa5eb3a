#include "core/input_file.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/error.hpp"
#include "core/range.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kReadBytes = std::size_t{64} << 10;

[[noreturn]] void refuse_unreadable(const std::string& name) { refuse("cannot read {}: {}", name, errno_text()); }

std::size_t read_stored(std::FILE* file, std::span<char> into, const std::string& name) {
  const std::size_t arrived = std::fread(into.data(), 1, into.size(), file);
  if (std::ferror(file) != 0) refuse_unreadable(name);
  return arrived;
}

void refuse_other_compression(const std::string& name, std::string_view start) {
  const auto refuse_as = [&](std::string_view program) {
    refuse("{0} is compressed with {1}, and lockstep reads only gzip; unpack it with {1} -d", name, program);
  };
  if (start.starts_with("\x28\xb5\x2f\xfd")) refuse_as("zstd");
  if (start.starts_with("\xfd"
                        "7zXZ"))
    refuse_as("xz");
  if (start.starts_with("\x04\x22\x4d\x18")) refuse_as("lz4");
  if (start.starts_with("BZh") && start.ends_with("1AY&SY")) refuse_as("bzip2");
}

}  // namespace

InputFile::InputFile(const std::filesystem::path& path, Monitor& monitor)
    : name_(path.string()), monitor_(&monitor), file_(nullptr, std::fclose) {
  monitor.phase("reading " + name_);  // First, because opening a FIFO waits for its writer.
  file_.reset(std::fopen(path.c_str(), "re"));
  struct stat status{};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) refuse_unreadable(name_);
  if (S_ISDIR(status.st_mode)) refuse("{} is a folder; name a file", name_);
  if (S_ISREG(status.st_mode)) file_bytes_ = status.st_size;

  if (peek(GzipReader::kMagic.size()) == GzipReader::kMagic) unpack();
  refuse_other_compression(name_, peek(10));
}

void InputFile::unpack() {
  gzip_.emplace(name_, std::exchange(peeked_, ""),
                [file = file_.get(), name = name_](std::span<char> into) { return read_stored(file, into, name); });
}

void InputFile::decode_from(const std::string& encoding) {
  decoder_.emplace(name_, encoding, std::exchange(peeked_, ""),
                   [this](std::span<char> into) { return read_unpacked(into); });
}

std::size_t InputFile::read_unpacked(std::span<char> into) {
  return gzip_ ? gzip_->read(into) : read_stored(file_.get(), into, name_);
}

// The text grows as it arrives, since a file is often far shorter than what is asked for.
std::string InputFile::peek(std::size_t bytes) {
  std::string text;
  for (std::size_t wanted = 0; text.size() == wanted && wanted < bytes;) {
    const std::size_t held = text.size();
    text.resize(wanted = std::min(bytes, 4 * held + 4096));
    text.resize(held + read(std::span(text).subspan(held)));
  }
  peeked_.insert(0, text);
  position_ -= text.size();
  return text;
}

void InputFile::begin_text() {
  if (peek(2) == "\xff\xfe" || peek(2) == "\xfe\xff") {
    refuse("{} is UTF-16; save it as UTF-8, or convert it with iconv -f UTF-16 -t UTF-8", name_);
  }
  if (peek(3) == "\xef\xbb\xbf") read_header(3);
}

std::string InputFile::read_header(std::size_t bytes) {
  std::string text(bytes, '\0');
  if (read(text) == bytes) return text;
  if (position_ == 0) refuse("{} is empty", name_);
  refuse("{} is cut short: it ends within its header, after {}", name_, format_count(position_, "byte"));
}

std::uint64_t InputFile::read_header_number(std::size_t bytes) {
  std::uint64_t number = 0;
  std::memcpy(&number, read_header(bytes).data(), bytes);
  return number;
}

StoredBytes InputFile::read_rest(std::uint64_t bytes, MemoryBudget& memory) {
  if (size()) {
    check_length(file_bytes_ - std::min(position_, file_bytes_), bytes);
    if (std::optional<StoredBytes> mapped = StoredBytes::map(name_, fileno(file_.get()), position_)) {
      check_length(mapped->view().size(), bytes);
      return std::move(*mapped);
    }
  }
  memory.reserve(static_cast<double>(bytes), "the contents of " + name_);
  Buffer contents = allocate_host(bytes);
  std::size_t found = read(contents.as<char>());
  found += peek(1).size();
  check_length(found, bytes);
  return StoredBytes(std::move(contents));
}

std::size_t InputFile::read(std::span<char> into) {
  std::size_t done = peeked_.copy(into.data(), into.size());
  peeked_.erase(0, done);
  while (done < into.size()) {
    const std::span<char> piece = into.subspan(done, std::min(kReadBytes, into.size() - done));
    const std::size_t arrived = decoder_ ? decoder_->read(piece) : read_unpacked(piece);
    if (arrived == 0) break;
    done += arrived;
    monitor_->progress();
  }
  position_ += done;
  return done;
}

void InputFile::check_length(std::uint64_t found, std::uint64_t expected) const {
  if (found < expected) {
    refuse("{} is cut short: its header promises {} of data, and it holds {}; fetch or write it again", name_,
           format_count(expected, "byte"), format_count(found));
  }
  if (found > expected) {
    refuse("{} has trailing bytes: its header promises {} of data, and more follow", name_,
           format_count(expected, "byte"));
  }
}

std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes, Monitor& monitor) {
  InputFile file(path, monitor);
  file.begin_text();
  std::string text = file.peek(std::min<std::uint64_t>(file.size().value_or(max_bytes), max_bytes) + 1);
  if (text.size() > max_bytes)
    refuse("{} is larger than the limit of {}", file.name(), format_bytes(static_cast<double>(max_bytes)));
  return text;
}

}  // namespace lockstep

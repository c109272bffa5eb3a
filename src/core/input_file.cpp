#include "core/input_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"
#include "core/hash.hpp"
#include "core/range.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kReadBytes = std::size_t{64} << 10;

[[noreturn]] void refuse_unreadable(const std::string& name) { refuse("cannot read {}: {}", name, errno_text()); }

}  // namespace

std::uint64_t StoredBytes::hash(std::uint64_t seed, Monitor& monitor) const {
  for_each_run(view().size(), kHashPieceBytes, [&](Range piece) {
    seed = hash_in_pieces(slice(view(), piece), seed, monitor);
    // Only advice. It counts from the mapping's start, which is on a page's boundary.
    if (mapped_) madvise(&memory_.as<std::byte>()[piece.begin], piece.size(), MADV_DONTNEED);
  });
  return seed;
}

InputFile::InputFile(const std::filesystem::path& path, Monitor& monitor)
    : name_(path.string()), monitor_(&monitor), stream_(nullptr, gzclose) {
  monitor.phase("reading " + name_);  // First, because opening a FIFO waits for its writer.
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) refuse_unreadable(name_);
  if (S_ISDIR(status.st_mode)) refuse("{} is a folder; name a file", name_);
  if (S_ISREG(status.st_mode)) file_bytes_ = status.st_size;

  stream_.reset(gzdopen(file.get(), "rb"));
  if (!stream_) throw std::bad_alloc();
  descriptor_ = file.release();
}

bool InputFile::compressed() const { return gzdirect(stream_.get()) == 0; }

std::string InputFile::peek(std::size_t bytes) {
  std::string text(bytes, '\0');
  text.resize(read(text));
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
  if (file_bytes_ > 0 && !compressed()) return map_rest(bytes);

  memory.reserve(static_cast<double>(bytes), "the contents of " + name_);
  Buffer contents = allocate_host(bytes);
  std::size_t found = read(contents.as<char>());
  // Once zlib has seen the file's end it would not look for the checksum that is still due.
  gzclearerr(stream_.get());
  found += peek(1).size();
  check_length(found, bytes);
  return StoredBytes(std::move(contents));
}

std::size_t InputFile::read(std::span<char> into) {
  std::size_t done = peeked_.copy(into.data(), into.size());
  peeked_.erase(0, done);
  while (done < into.size()) {
    const std::size_t arrived = read_stream(into.subspan(done, std::min(kReadBytes, into.size() - done)));
    if (arrived == 0) break;
    done += arrived;
    monitor_->progress();
  }
  position_ += done;
  return done;
}

std::size_t InputFile::read_stream(std::span<char> into) {
  const int arrived = gzread(stream_.get(), into.data(), static_cast<unsigned>(into.size()));
  int status = Z_OK;
  gzerror(stream_.get(), &status);
  if (status == Z_OK) return arrived;
  if (status == Z_ERRNO) refuse_unreadable(name_);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status == Z_BUF_ERROR) refuse("{} is cut short: its gzip stream ends early; fetch or write it again", name_);
  refuse("{} is damaged: its gzip stream is corrupt; fetch or write it again", name_);
}

StoredBytes InputFile::map_rest(std::uint64_t bytes) const {
  check_length(file_bytes_ - std::min(position_, file_bytes_), bytes);
  void* const base = mmap(nullptr, file_bytes_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (base == MAP_FAILED) refuse("cannot map {} into memory: {}", name_, errno_text());
  return {Buffer(base, file_bytes_, [size = file_bytes_](std::byte* start) { munmap(start, size); }), position_};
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

}  // namespace lockstep

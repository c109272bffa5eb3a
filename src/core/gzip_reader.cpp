#include "core/gzip_reader.hpp"

#include <zlib.h>

#include <algorithm>
#include <new>

#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kGzipBufferBytes = std::size_t{64} << 10;
constexpr int kGzipWindowBits = MAX_WBITS + 32;  // The 32 asks for the header and checksum of gzip or zlib.

void end_stream(z_stream* stream) {
  inflateEnd(stream);  // Fails only for one that never began.
  delete stream;
}

}  // namespace

GzipReader::GzipReader(std::string name, std::string_view start, Source source)
    : name_(std::move(name)),
      source_(std::move(source)),
      stream_(new z_stream{}, end_stream),
      packed_buffer_(std::max(kGzipBufferBytes, start.size())),
      unpacked_buffer_(kGzipBufferBytes),
      packed_(packed_buffer_.data(), start.copy(packed_buffer_.data(), start.size())) {
  if (inflateInit2(stream_.get(), kGzipWindowBits) != Z_OK) throw std::bad_alloc();
}

std::size_t GzipReader::read(std::span<char> into) {
  while (unpacked_.empty() && find_packed_bytes()) unpack();
  if (unpacked_.empty() && within_member_) {
    refuse("{} is cut short: its gzip stream ends early; fetch or write it again", name_);
  }
  const std::size_t copied = unpacked_.copy(into.data(), into.size());
  unpacked_.remove_prefix(copied);
  return copied;
}

bool GzipReader::find_packed_bytes() {
  for (;;) {
    // Zeros may pad a member to a whole block.
    if (!within_member_) packed_.remove_prefix(std::min(packed_.find_first_not_of('\0'), packed_.size()));
    if (!packed_.empty()) return true;
    packed_ = {packed_buffer_.data(), source_(packed_buffer_)};
    if (packed_.empty()) return false;
  }
}

void GzipReader::unpack() {
  stream_->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed_.data()));
  stream_->avail_in = static_cast<uInt>(packed_.size());
  stream_->next_out = reinterpret_cast<Bytef*>(unpacked_buffer_.data());
  stream_->avail_out = static_cast<uInt>(unpacked_buffer_.size());
  int status = inflate(stream_.get(), Z_NO_FLUSH);
  packed_.remove_prefix(packed_.size() - stream_->avail_in);
  unpacked_ = {unpacked_buffer_.data(), unpacked_buffer_.size() - stream_->avail_out};

  within_member_ = status != Z_STREAM_END;
  if (!within_member_) status = inflateReset(stream_.get());
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status != Z_OK) refuse("{} is damaged: its gzip stream is corrupt; fetch or write it again", name_);
}

}  // namespace lockstep

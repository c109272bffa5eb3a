#include "core/text_decoder.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "core/error.hpp"

namespace lockstep {
namespace {

iconv_t open_converter(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) != -1) return converter;
  refuse("--encoding {} is unknown; `iconv -l` lists the names, such as windows-1252, latin1 and utf-16", encoding);
}

}  // namespace

TextDecoder::TextDecoder(std::string name, std::string encoding, std::string start, Source source)
    : name_(std::move(name)),
      encoding_(std::move(encoding)),
      source_(std::move(source)),
      converter_(open_converter(encoding_), iconv_close),
      encoded_(std::move(start)) {}

std::size_t TextDecoder::read(std::span<char> into) {
  while (decoded_.empty() && decode_more()) continue;
  const std::size_t count = decoded_.copy(into.data(), into.size());
  decoded_.erase(0, count);
  return count;
}

// A character that a read has cut in two waits for the next.
bool TextDecoder::decode_more() {
  constexpr std::size_t kPieceBytes = std::size_t{16} << 10;
  const std::size_t held = encoded_.size();
  encoded_.resize(held + kPieceBytes);
  const std::size_t arrived = source_(std::span(encoded_).subspan(held));
  encoded_.resize(held + arrived);
  decoded_.resize(4 * encoded_.size() + 16);
  char* in = encoded_.empty() ? nullptr : encoded_.data();  // Null gives up a letter that waited for its accent.
  char* out = decoded_.data();
  std::size_t in_left = encoded_.size();
  std::size_t out_left = decoded_.size();
  const bool stopped = iconv(converter_.get(), &in, &in_left, &out, &out_left) == static_cast<std::size_t>(-1);
  const bool failed = stopped && (errno == EILSEQ || (errno == EINVAL && arrived == 0));
  decoded_.resize(decoded_.size() - out_left);
  encoded_.erase(0, encoded_.size() - in_left);
  line_ += std::ranges::count(decoded_, '\n');
  if (failed) refuse("{}, line {}: the text is not {}; check --encoding", name_, line_, encoding_);
  return arrived > 0 || !decoded_.empty();
}

}  // namespace lockstep

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct z_stream_s;

namespace lockstep {

/// Unpacks gzip or zlib members that follow each other. zlib's gzread will not do: it passes over whatever follows a
/// member, and takes a file that is cut where a read ends for a whole one.
class GzipReader {
 public:
  static constexpr std::string_view kMagic = "\x1f\x8b\x08";

  /// Reads packed bytes, and returns how many; 0 at their end.
  using Source = std::function<std::size_t(std::span<char>)>;

  /// `source` has already given up `start`. `name` is for refusals.
  GzipReader(std::string name, std::string_view start, Source source);

  /// Returns how much it read, which is 0 only after the last checksum.
  std::size_t read(std::span<char> into);

 private:
  bool find_packed_bytes();
  void unpack();

  std::string name_;
  Source source_;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> stream_;
  std::vector<char> packed_buffer_, unpacked_buffer_;
  std::string_view packed_, unpacked_;  ///< What is left of each.
  bool within_member_ = false;
};

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/gzip_reader.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"
#include "core/stored_bytes.hpp"
#include "core/text_decoder.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

/// Reads a file or a pipe once, from the start, unpacking it if it is gzip. Every failure is a refusal that names it.
class InputFile {
 public:
  InputFile(const std::filesystem::path& path, Monitor& monitor);

  const std::string& name() const { return name_; }
  bool compressed() const { return gzip_.has_value(); }

  /// Of a plain file that is not compressed.
  std::optional<std::uint64_t> size() const {
    return file_bytes_ > 0 && !compressed() ? std::optional(file_bytes_) : std::nullopt;
  }

  /// Takes the file for a zlib stream, whose first bytes say too little to go by. Nothing may have been read yet.
  void unpack();

  /// Gives the rest as UTF-8. The object must then stay where it is.
  void decode_from(const std::string& encoding);

  /// The next `bytes`, or as many as there are, left to be read again.
  std::string peek(std::size_t bytes);

  /// Passes over the byte-order mark of UTF-8, and refuses that of UTF-16.
  void begin_text();

  /// Each refuses a file that ends first. The number is little-endian, of at most 8 bytes.
  std::string read_header(std::size_t bytes);
  std::uint64_t read_header_number(std::size_t bytes);

  /// Fills `into`, unless the file ends first, and returns how much it read.
  std::size_t read(std::span<char> into);

  /// The rest, which must be exactly `bytes`. A plain file is mapped if it can be, and then takes nothing from
  /// `memory`.
  StoredBytes read_rest(std::uint64_t bytes, MemoryBudget& memory);

 private:
  std::size_t read_unpacked(std::span<char> into);
  void check_length(std::uint64_t found, std::uint64_t expected) const;

  std::string name_;
  Monitor* monitor_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::optional<GzipReader> gzip_;
  std::optional<TextDecoder> decoder_;
  std::uint64_t file_bytes_ = 0;  ///< 0 for a pipe.
  std::uint64_t position_ = 0;
  std::string peeked_;
};

/// A whole file of text. Refuses one of over `max_bytes`.
std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes, Monitor& monitor);

}  // namespace lockstep

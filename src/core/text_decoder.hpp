#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace lockstep {

/// Turns a stream of text in another encoding into UTF-8, through iconv.
class TextDecoder {
 public:
  /// Reads encoded bytes, and returns how many; 0 at their end.
  using Source = std::function<std::size_t(std::span<char>)>;

  /// `source` has already given up `start`. `name` is for refusals.
  TextDecoder(std::string name, std::string encoding, std::string start, Source source);

  /// Returns how much it read, which is 0 only at the end.
  std::size_t read(std::span<char> into);

 private:
  bool decode_more();

  std::string name_;
  std::string encoding_;
  Source source_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string encoded_, decoded_;  ///< What is left of each.
  std::uint64_t line_ = 1;
};

}  // namespace lockstep

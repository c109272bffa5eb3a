#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/monitor.hpp"

namespace lockstep {

/// A list of texts, laid end to end, since a column may have millions.
class Words {
 public:
  Words() = default;
  static Words from_bytes(std::string_view bytes);
  std::string to_bytes() const;

  std::size_t size() const { return starts_.size() - 1; }
  bool empty() const { return size() == 0; }
  std::string_view operator[](std::size_t place) const {
    return {text_.data() + starts_[place], starts_[place + 1] - starts_[place]};
  }

  void push_back(std::string_view word) { starts_.push_back((text_ += word).size()); }
  void append(const Words& more);

  template <class Test>
  std::size_t count_if(const Test& test) const {
    std::size_t count = 0;
    for (std::size_t place = 0; place < size(); ++place) count += test((*this)[place]) ? 1 : 0;
    return count;
  }

  /// The distinct words, in byte order.
  Words sorted_set(Monitor& monitor) const;
  std::vector<std::string> strings() const;

  /// Saved models hold this hash, so its definition never changes.
  std::uint64_t hash() const;

 private:
  std::string text_;
  std::vector<std::uint64_t> starts_{0};  ///< And the last one's end.
};

/// Finds the places of distinct words in a list, which may grow between calls.
class WordIndex {
 public:
  std::optional<std::size_t> find(const Words& words, std::string_view word);

 private:
  std::size_t slot_of(const Words& words, std::string_view word) const;

  std::vector<std::uint32_t> slots_{0};  ///< A hash table of places, from 1; 0 is free.
  std::uint32_t indexed_ = 0;
};

}  // namespace lockstep

#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/memory.hpp"

namespace lockstep {

/// What a parser writes, within a budget. It grows by realloc, which moves a large block's pages without copying them.
class GrowingBytes {
 public:
  /// `what` is for the message when memory runs out.
  GrowingBytes(MemoryBudget& memory, std::string what) : memory_(memory), what_(std::move(what)) {}

  void append(std::string_view bytes) {
    if (size_ + bytes.size() > capacity_) grow(size_ + bytes.size() + size_ / 8);
    size_ += bytes.copy(data_.get() + size_, bytes.size());
  }

  template <class T>
  void append_value(T value) {
    append({reinterpret_cast<const char*>(&value), sizeof value});
  }

  std::string_view view() const { return {data_.get(), size_}; }
  void clear() { size_ = 0; }

  /// Gives up the bytes, with `summary` and its size behind them.
  Buffer finish(std::string_view summary) &&;

 private:
  void grow(std::size_t capacity);

  MemoryBudget& memory_;
  std::string what_;
  std::unique_ptr<char, void (*)(void*)> data_{nullptr, std::free};
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

/// The bytes and the summary that `GrowingBytes::finish` joined.
std::pair<std::string_view, std::string_view> split_summary(std::span<const std::byte> finished);

}  // namespace lockstep

#include "data/growing_bytes.hpp"

#include <cstdint>
#include <new>
#include <tuple>

namespace lockstep {

void GrowingBytes::grow(std::size_t capacity) {
  memory_.reserve(static_cast<double>(capacity - capacity_), what_);
  void* const grown = std::realloc(data_.get(), capacity);
  if (grown == nullptr) throw std::bad_alloc();
  std::ignore = data_.release();
  data_.reset(static_cast<char*>(grown));
  capacity_ = capacity;
}

Buffer GrowingBytes::finish(std::string_view summary) && {
  append(summary);
  append_value(std::uint64_t{summary.size()});
  return {data_.release(), size_, [](std::byte* bytes) { std::free(bytes); }};
}

std::pair<std::string_view, std::string_view> split_summary(std::span<const std::byte> finished) {
  std::uint64_t size = 0;
  std::memcpy(&size, finished.last(sizeof size).data(), sizeof size);
  const std::string_view both(reinterpret_cast<const char*>(finished.data()), finished.size() - sizeof size);
  return {both.substr(0, both.size() - size), both.substr(both.size() - size)};
}

}  // namespace lockstep

#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace lockstep {

/// The indices [begin, end).
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  constexpr std::size_t size() const { return end - begin; }
  constexpr bool empty() const { return begin == end; }
  bool operator==(const Range&) const = default;
};

constexpr Range overlap(Range one, Range other) {
  const std::size_t begin = std::max(one.begin, other.begin);
  return {begin, std::max(begin, std::min(one.end, other.end))};
}

constexpr std::size_t ceil_div(std::size_t value, std::size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::size_t round_up(std::size_t value, std::size_t multiple) { return ceil_div(value, multiple) * multiple; }

/// Part `index` of `whole` cut into `parts` nearly equal runs of whole `unit`s. Late parts may be empty.
constexpr Range part_of(Range whole, std::size_t index, std::size_t parts, std::size_t unit = 1) {
  const std::size_t units = ceil_div(whole.size(), unit);
  const auto start = [&](std::size_t part) {
    return whole.begin + std::min(whole.size(), (part * (units / parts) + std::min(part, units % parts)) * unit);
  };
  return {start(index), start(index + 1)};
}

/// Calls `body` on runs of `maximum`, and perhaps a shorter one, that cover [0, count).
template <class Body>
void for_each_run(std::size_t count, std::size_t maximum, const Body& body) {
  for (std::size_t begin = 0; begin < count; begin += maximum) body(Range{begin, std::min(begin + maximum, count)});
}

template <class T>
constexpr std::span<T> slice(std::span<T> values, Range range) {
  return values.subspan(range.begin, range.size());
}

}  // namespace lockstep

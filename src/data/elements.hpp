#pragma once

// The types in which files store numbers, and their conversion to floating point.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace lockstep {

enum class ElementType {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  bfloat16,
  float16,
  float32,
  float64,
};

/// As numpy and PyTorch name it.
std::string_view name_of(ElementType type);
std::size_t size_of(ElementType type);

/// The bytes in an array of `shape`. Empty if they overflow.
std::optional<std::uint64_t> array_bytes(ElementType type, std::span<const std::uint64_t> shape);

/// Rows of stored elements. Nothing need be aligned.
struct ElementTable {
  const std::byte* data = nullptr;
  ElementType type = ElementType::float32;
  bool big_endian = false;
  std::size_t columns = 0;

  /// Empty where each row's elements are adjacent. Otherwise each column's are, starting this many elements in.
  std::span<const std::uint64_t> column_starts;

  /// Writes `columns` values for each of `rows`.
  void convert(std::span<const std::uint64_t> rows, std::span<float> values) const;
  void convert(std::span<const std::uint64_t> rows, std::span<double> values) const;
};

}  // namespace lockstep

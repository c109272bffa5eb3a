#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/input_file.hpp"
#include "core/shape.hpp"
#include "data/elements.hpp"

namespace lockstep {

/// How an array's elements are stored. The first dimension counts rows.
struct ArrayLayout {
  ElementType type = ElementType::float32;
  std::vector<std::uint64_t> shape;
  bool big_endian = false;
  bool fortran_order = false;
  std::string comment;  ///< Behind a .npy header's fields.

  /// Refuses a shape that is empty or past the limits, in words that name `name`.
  std::uint64_t checked_bytes(const std::string& name) const;
};

/// An array in its stored type, seen as a table: the dimensions after the first are flattened in C order.
class Array {
 public:
  /// `bytes` holds `layout.checked_bytes()`.
  Array(ArrayLayout layout, StoredBytes bytes);

  const ArrayLayout& layout() const { return layout_; }
  std::uint64_t rows() const { return layout_.shape.front(); }
  std::size_t columns() const { return columns_; }
  bool mapped() const { return bytes_.mapped(); }

  template <class Value>
  void gather(std::span<const std::uint64_t> rows, std::span<Value> values) const {
    const ElementTable table{bytes_.view().data(), layout_.type, layout_.big_endian, columns_, column_starts_};
    bytes_.read([&] { table.convert(rows, values); });
  }

  /// "uint8 28x28"
  std::string describe_row() const;
  std::uint64_t hash(std::uint64_t seed, Monitor& monitor) const;

 private:
  ArrayLayout layout_;
  StoredBytes bytes_;
  std::size_t columns_;
  std::vector<std::uint64_t> column_starts_;
};

}  // namespace lockstep

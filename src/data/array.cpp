#include "data/array.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

// Where each column of a Fortran-order array starts, with the columns in C order.
std::vector<std::uint64_t> fortran_column_starts(std::span<const std::uint64_t> shape) {
  std::vector<std::uint64_t> starts{0};
  std::uint64_t stride = shape.front();
  for (const std::uint64_t size : shape.subspan(1)) {
    if (size == 1) continue;
    std::vector<std::uint64_t> finer;
    finer.reserve(starts.size() * size);
    for (const std::uint64_t start : starts) {
      for (std::uint64_t index = 0; index < size; ++index) finer.push_back(start + index * stride);
    }
    starts = std::move(finer);
    stride *= size;
  }
  return starts;
}

// From the shape alone, since there may be no rows.
std::uint64_t values_in_row(const ArrayLayout& layout) {
  return array_bytes(ElementType::uint8, std::span(layout.shape).subspan(1)).value_or(~std::uint64_t{0});
}

}  // namespace

std::uint64_t ArrayLayout::checked_bytes(const std::string& name) const {
  if (shape.empty()) refuse("{} holds a single number; it needs a row for each sample", name);
  const std::string sizes = fmt::to_string(fmt::join(shape, ", "));
  const std::optional<std::uint64_t> bytes = array_bytes(type, shape);
  if (!bytes) refuse("{} has the shape ({}), whose size overflows 64 bits", name, sizes);
  if (values_in_row(*this) == 0) refuse("{} has empty rows: its shape is ({})", name, sizes);
  if (const std::uint64_t columns = values_in_row(*this); columns > kMaxValuesInRow) {
    refuse("{} has {} values in a row, and the limit is {}; its first dimension must count the samples", name,
           format_count(columns), format_count(kMaxValuesInRow));
  }
  return *bytes;
}

Array::Array(ArrayLayout layout, StoredBytes bytes)
    : layout_(std::move(layout)), bytes_(std::move(bytes)), columns_(values_in_row(layout_)) {
  if (layout_.fortran_order) column_starts_ = fortran_column_starts(layout_.shape);
}

std::string Array::describe_row() const {
  if (layout_.shape.size() <= 2) return std::string(name_of(layout_.type));
  return fmt::format("{} {}", name_of(layout_.type), fmt::join(std::span(layout_.shape).subspan(1), "x"));
}

std::uint64_t Array::hash(std::uint64_t seed, Monitor& monitor) const {
  const std::string layout = fmt::format("{} {} {} {}", name_of(layout_.type), fmt::join(layout_.shape, "x"),
                                         layout_.big_endian, layout_.fortran_order);
  return bytes_.hash(hash_text(layout, seed), monitor);
}

}  // namespace lockstep

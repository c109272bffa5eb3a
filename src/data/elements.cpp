#include "data/elements.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "core/conversion.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written as a little-endian host would");

struct TypeInfo {
  std::string_view name;
  std::size_t bytes;
};

// In the order of ElementType.
constexpr auto kTypes = std::to_array<TypeInfo>({{"bool", 1},
                                                 {"uint8", 1},
                                                 {"uint16", 2},
                                                 {"uint32", 4},
                                                 {"uint64", 8},
                                                 {"int8", 1},
                                                 {"int16", 2},
                                                 {"int32", 4},
                                                 {"int64", 8},
                                                 {"bfloat16", 2},
                                                 {"float16", 2},
                                                 {"float32", 4},
                                                 {"float64", 8}});

std::uint8_t swap_bytes(std::uint8_t bits) { return bits; }
std::uint16_t swap_bytes(std::uint16_t bits) { return __builtin_bswap16(bits); }
std::uint32_t swap_bytes(std::uint32_t bits) { return __builtin_bswap32(bits); }
std::uint64_t swap_bytes(std::uint64_t bits) { return __builtin_bswap64(bits); }

template <class Number, class Bits>
Number decode_number(Bits bits) {
  return std::bit_cast<Number>(bits);
}

int decode_boolean(std::uint8_t bits) { return bits == 0 ? 0 : 1; }

float decode_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

template <class Bits, auto Decode, bool Swap, class Value>
void convert_rows(const ElementTable& table, std::span<const std::uint64_t> rows, Value* __restrict values) {
  const auto element = [data = table.data](std::uint64_t index) {
    Bits bits{};
    std::memcpy(&bits, data + index * sizeof(Bits), sizeof(Bits));
    return static_cast<Value>(Decode(Swap ? swap_bytes(bits) : bits));
  };
  const std::size_t columns = table.columns;
  const std::span<const std::uint64_t> starts = table.column_starts;
  for (const std::uint64_t row : rows) {
    if (starts.empty()) {
      for (std::size_t column = 0; column < columns; ++column) values[column] = element(row * columns + column);
    } else {
      for (std::size_t column = 0; column < columns; ++column) values[column] = element(starts[column] + row);
    }
    values += columns;
  }
}

template <class Value>
using Converter = void (*)(const ElementTable&, std::span<const std::uint64_t>, Value*);

template <class Value, class Bits, auto Decode>
constexpr std::array<Converter<Value>, 2> kByByteOrder{convert_rows<Bits, Decode, false, Value>,
                                                       convert_rows<Bits, Decode, (sizeof(Bits) > 1), Value>};

template <class Value, class Bits, class Number = Bits>
constexpr auto kForNumber = kByByteOrder<Value, Bits, decode_number<Number, Bits>>;

// In the order of ElementType.
template <class Value>
constexpr std::array<std::array<Converter<Value>, 2>, kTypes.size()> kConverters{
    kByByteOrder<Value, std::uint8_t, decode_boolean>,
    kForNumber<Value, std::uint8_t>,
    kForNumber<Value, std::uint16_t>,
    kForNumber<Value, std::uint32_t>,
    kForNumber<Value, std::uint64_t>,
    kForNumber<Value, std::uint8_t, std::int8_t>,
    kForNumber<Value, std::uint16_t, std::int16_t>,
    kForNumber<Value, std::uint32_t, std::int32_t>,
    kForNumber<Value, std::uint64_t, std::int64_t>,
    kByByteOrder<Value, std::uint16_t, decode_bfloat16>,
    kByByteOrder<Value, std::uint16_t, widen_f16>,
    kForNumber<Value, std::uint32_t, float>,
    kForNumber<Value, std::uint64_t, double>};

template <class Value>
Converter<Value> converter_for(const ElementTable& table) {
  return kConverters<Value>.at(static_cast<std::size_t>(table.type)).at(table.big_endian ? 1 : 0);
}

}  // namespace

std::string_view name_of(ElementType type) { return kTypes.at(static_cast<std::size_t>(type)).name; }

std::size_t size_of(ElementType type) { return kTypes.at(static_cast<std::size_t>(type)).bytes; }

std::optional<std::uint64_t> array_bytes(ElementType type, std::span<const std::uint64_t> shape) {
  std::uint64_t bytes = size_of(type);
  for (const std::uint64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

void ElementTable::convert(std::span<const std::uint64_t> rows, std::span<float> values) const {
  converter_for<float> (*this)(*this, rows, values.data());
}

void ElementTable::convert(std::span<const std::uint64_t> rows, std::span<double> values) const {
  converter_for<double> (*this)(*this, rows, values.data());
}

}  // namespace lockstep

#include "data/npy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{1} << 20;

constexpr auto kTypeCodes = std::to_array<std::pair<std::string_view, ElementType>>({{"b1", ElementType::boolean},
                                                                                     {"u1", ElementType::uint8},
                                                                                     {"u2", ElementType::uint16},
                                                                                     {"u4", ElementType::uint32},
                                                                                     {"u8", ElementType::uint64},
                                                                                     {"i1", ElementType::int8},
                                                                                     {"i2", ElementType::int16},
                                                                                     {"i4", ElementType::int32},
                                                                                     {"i8", ElementType::int64},
                                                                                     {"f2", ElementType::float16},
                                                                                     {"f4", ElementType::float32},
                                                                                     {"f8", ElementType::float64}});

std::string_view name_of_unusable(std::string_view code) {
  if (code.starts_with('O')) return "Python objects";
  if (code.starts_with('U') || code.starts_with('S')) return "strings";
  if (code.starts_with('c')) return "complex numbers";
  if (code.starts_with('M') || code.starts_with('m')) return "dates or times";
  return "a type that lockstep does not read";
}

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::string_view name) : rest_(text), name_(name) {}

  ArrayLayout parse() {
    std::set<std::string_view> keys;
    read_list("{", "}", [&] {
      const std::string_view key = read_string();
      if (!keys.insert(key).second) fail("each key once");
      expect(":");
      read_value(key);
    });
    if (keys.size() != 3) fail("all of descr, fortran_order and shape");
    if (accept("#")) layout_.comment = trim(std::exchange(rest_, ""));
    if (!trim(rest_).empty()) fail("nothing after the closing brace");
    return layout_;
  }

 private:
  void read_value(std::string_view key) {
    if (key == "descr") {
      read_type();
    } else if (key == "fortran_order") {
      layout_.fortran_order = accept("True");
      if (!layout_.fortran_order) expect("False");
    } else if (key == "shape") {
      read_list("(", ")", [&] { layout_.shape.push_back(read_size()); });
    } else {
      fail("descr, fortran_order or shape");
    }
  }

  void read_type() {
    if (accept("[")) {
      refuse("{} holds a structured array; convert it with numpy.lib.recfunctions.structured_to_unstructured", name_);
    }
    const std::string_view descr = read_string();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* const found = std::ranges::find(kTypeCodes, code, [](const auto& entry) { return entry.first; });
    if (found == kTypeCodes.end()) {
      refuse("{} holds {} ('{}'); save floats, integers or bools, as with array.astype('float32')", name_,
             name_of_unusable(code), descr.substr(0, 20));
    }
    layout_.type = found->second;
    layout_.big_endian = descr.starts_with('>');
  }

  template <class ReadItem>
  void read_list(std::string_view opening, std::string_view closing, ReadItem read_item) {
    expect(opening);
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string_view read_string() {
    const bool double_quoted = accept("\"");
    if (!double_quoted) expect("'");
    const std::size_t end = rest_.find(double_quoted ? '"' : '\'');
    if (end == std::string_view::npos) fail("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::uint64_t read_size() {
    rest_ = trim(rest_);
    std::uint64_t size = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (error != std::errc()) fail("a size from 0 to 2^64 - 1");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 marks long integers.
    return size;
  }

  bool accept(std::string_view token) {
    rest_ = trim(rest_);
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(token);
  }

  [[noreturn]] void fail(std::string_view expected) const {
    refuse("{} has a damaged .npy header (expected {}); save it again with numpy.save", name_, expected);
  }

  std::string_view rest_;
  std::string_view name_;
  ArrayLayout layout_;
};

}  // namespace

bool is_npy(InputFile& file) { return file.peek(kMagic.size()) == kMagic; }

ArrayLayout read_npy_header(InputFile& file) {
  file.read_header(kMagic.size());
  const std::uint64_t major = file.read_header_number(1);
  const std::uint64_t minor = file.read_header_number(1);
  if (major < 1 || major > 3 || minor != 0) {
    refuse("{} is in .npy format {}.{}; lockstep reads 1.0, 2.0 and 3.0", file.name(), major, minor);
  }
  const std::uint64_t header_bytes = file.read_header_number(major == 1 ? 2 : 4);
  if (header_bytes > kMaxHeaderBytes) {
    refuse("{} claims a header of {} bytes, and the limit is {}", file.name(), format_count(header_bytes),
           format_count(kMaxHeaderBytes));
  }
  return HeaderParser(file.read_header(header_bytes), file.name()).parse();
}

// Version 1.0: the magic, the dictionary's length, and the dictionary, padded so that the values are aligned.
std::string npy_header(std::string_view type, std::uint64_t rows, std::span<const std::size_t> axes,
                       std::string_view comment) {
  constexpr std::string_view kStart("\x93NUMPY\1\0", 8);
  constexpr std::size_t kLength = 128 - kStart.size() - 2;
  const std::string shape = fmt::format("{},{}{}", rows, axes.empty() ? "" : " ", fmt::join(axes, ", "));
  const std::string fields = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}{}{}", type, shape,
                                         comment.empty() ? "" : " # ", comment);
  return std::string(kStart) + char{kLength} + '\0' + fmt::format("{:<{}}\n", fields, kLength - 1);
}

}  // namespace lockstep

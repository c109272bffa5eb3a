#include "data/idx.hpp"

#include "core/error.hpp"

namespace lockstep {
namespace {

ElementType element_type(unsigned char code, const std::string& name) {
  switch (code) {
    case 0x08:
      return ElementType::uint8;
    case 0x09:
      return ElementType::int8;
    case 0x0b:
      return ElementType::int16;
    case 0x0c:
      return ElementType::int32;
    case 0x0d:
      return ElementType::float32;
    case 0x0e:
      return ElementType::float64;
    default:
      refuse("{} starts like an IDX file, but its type is 0x{:02x}; IDX has 0x08, 0x09 and 0x0b to 0x0e", name, code);
  }
}

}  // namespace

bool is_idx(InputFile& file) { return file.peek(2) == std::string(2, '\0'); }

ArrayLayout read_idx_header(InputFile& file) {
  const std::string start = file.read_header(4);
  ArrayLayout layout{.type = element_type(start[2], file.name()), .big_endian = true};
  layout.shape.resize(static_cast<unsigned char>(start[3]));
  for (std::uint64_t& size : layout.shape) {
    for (const unsigned char byte : file.read_header(4)) size = size << 8 | byte;
  }
  return layout;
}

}  // namespace lockstep

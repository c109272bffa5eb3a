#include "fuzz/fuzz_reader.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  fuzz_reader(text_of(data, size), {.format = DataFormat::csv, .label_column = "label", .ignore_columns{"id"}});
  return fuzz_reader(text_of(data, size), {.format = DataFormat::csv});
}

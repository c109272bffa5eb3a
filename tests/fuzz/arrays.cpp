#include "fuzz/fuzz_reader.hpp"

// IDX and .npy, which are told apart by their first bytes.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  return fuzz_reader(text_of(data, size), {});
}

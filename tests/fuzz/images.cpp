#include "data/image/picture.hpp"
#include "fuzz/fuzz_reader.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  return FuzzedFile("").try_to([&](const std::string& name, MemoryBudget&) {
    const Picture claimed = decode_picture(text_of(data, size), name, Decode::size_alone);
    if (claimed.height * claimed.width < 100'000)
      fit_picture(decode_picture(text_of(data, size), name, Decode::pixels), {{3, 5, 7}, 0.9, true});
  });
}

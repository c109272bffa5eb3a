#include "checkpoint/model_file.hpp"
#include "fuzz/fuzz_reader.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  FuzzedFile file(text_of(data, size));
  return file.try_to([&](const std::string& path, MemoryBudget& memory) { const ModelFile model(path, memory, file); });
}

#include "core/tfrecord.hpp"
#include "fuzz/fuzz_reader.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  // A fuzzer cannot guess checksums, so the input is also tried as one record, twice over.
  const std::string record = frame_record(text_of(data, size));
  fuzz_reader(record + record, {.format = DataFormat::tfrecord});
  fuzz_reader(record, {.format = DataFormat::tfrecord, .columns{"x:uint8"}});
  return fuzz_reader(text_of(data, size), {.format = DataFormat::tfrecord});
}

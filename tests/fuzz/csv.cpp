#include <vector>

#include "fuzz/fuzz_reader.hpp"

// The input's length picks the options.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  static const std::vector<ReadOptions> choices{
      {},
      {.date_order = DateOrder::mdy},
      {.label_column = "label", .ignore_columns{"id"}, .skip_unlabelled = true},
      {.categorical{"size", "label"}, .embed{"id:2"}},
      {.label_column = "1,2", .skip_unlabelled = true, .header = HeaderRow::no},
      {.header = HeaderRow::yes, .separator = "space", .encoding = "shift_jis"},
  };
  ReadOptions options = choices[size % choices.size()];
  options.format = DataFormat::csv;
  return fuzz_reader(text_of(data, size), options);
}

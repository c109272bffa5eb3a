#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace lockstep {

/// One feature of a `tf.train.Example`. Its views are into the record.
struct ExampleFeature {
  enum class Kind { none, bytes, floats, integers };

  std::string_view name;
  Kind kind = Kind::none;
  std::string_view list;  ///< Still encoded.

  // Each replaces `values`, and is for its own kind alone.
  void read(std::vector<std::string_view>& values) const;
  void read(std::vector<float>& values) const;
  void read(std::vector<std::int64_t>& values) const;
};

/// Replaces `features` with the record's, by name. These throw `protozero::exception` on what is no such message.
void parse_example(std::string_view record, std::vector<ExampleFeature>& features);

}  // namespace lockstep

#include "engine/agreement.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace lockstep {

std::uint64_t agree_on_data(Job& job, const Dataset& data, std::string_view option) {
  const std::string topic = fmt::format("copies of {}", option);
  constexpr std::string_view kAdvice = "Every rank must read the same samples and labels; copy them again.";
  const Schema& schema = data.schema();
  agree(job, topic,
        std::array{Fact{"the row count", format_count(data.rows())},
                   Fact{"the feature count", format_count(schema.features)},
                   Fact{"the number of label columns", format_count(schema.label_columns)}},
        kAdvice);
  const std::uint64_t hash = data.content_hash(job);
  agree(job, topic, std::array{Fact{"the hash of the contents", format_hash(hash)}}, kAdvice);
  return hash;
}

}  // namespace lockstep

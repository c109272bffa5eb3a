#pragma once

// What ranks compare before they work together. Paths may differ between hosts, so files are compared by content.

#include <string_view>

#include "cluster/agree.hpp"
#include "data/dataset.hpp"
#include "options/declarations.hpp"

namespace lockstep {

/// Compares what the table of these options says that ranks must agree on.
template <class Options>
void agree_on(Job& job, const Options& options) {
  std::vector<Fact> facts;
  for (const OptionValue& value : values_to_match(options)) facts.push_back({value.name, value.text});
  agree_on_options(job, facts);
}

/// `option` is the one that named the data. Returns the hash of its contents.
std::uint64_t agree_on_data(Job& job, const Dataset& data, std::string_view option);

}  // namespace lockstep

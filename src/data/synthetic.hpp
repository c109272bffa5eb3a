#pragma once

#include <memory>
#include <string_view>

#include "data/dataset.hpp"

namespace lockstep {

/// Whether `data` is "synthetic", with or without sizes.
bool is_synthetic(std::string_view data);

/// Features are uniform in [-1, 1), and a row's class is that of the fixed direction nearest to it.
std::unique_ptr<Dataset> make_synthetic(std::string_view data, Split which, MemoryBudget& memory, Monitor& monitor);

struct SyntheticTokens {
  Buffer ids;  ///< As int32.
  std::size_t vocabulary = 0;
};

SyntheticTokens make_synthetic_tokens(std::string_view data, Split which, MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep

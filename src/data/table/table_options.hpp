#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/read_options.hpp"

namespace lockstep {

struct EmbedRequest {
  std::string column;
  std::size_t vector_width = 0;
};

/// An item without a width is the start of a name with a comma in it.
std::vector<EmbedRequest> parse_embed(std::span<const std::string> items);

/// Empty if it is to be found.
std::string parse_separator(const std::string& text);

/// The first that is given of the options that only tables take, or nothing.
std::string_view option_for_tables(const ReadOptions& options);

}  // namespace lockstep

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

struct Token {
  enum class Kind { text, output_begin, block_begin, tag_end, name, string, number, symbol, end };

  Kind kind;
  std::string text;  ///< A string's is unescaped.
  std::size_t line;
};

/// Drops comments, and the white space that the tags' signs, trim_blocks and lstrip_blocks remove. The last token is
/// `end`. `line` follows the progress, so that it is right for a fault.
std::vector<Token> tokenize(std::string_view source, std::size_t& line);

}  // namespace lockstep::jinja

#pragma once

#include <functional>
#include <span>

#include "data/dataset.hpp"
#include "data/text/text_source.hpp"

namespace lockstep {

class TextReader;

/// The smallest unsigned type that holds each id, in bytes.
inline std::size_t token_bytes(std::size_t vocabulary) {
  return vocabulary <= 1 << 8 ? 1 : vocabulary <= 1 << 16 ? 2 : 4;
}

/// The lowest `bytes` of each, little-endian.
std::string narrowed(std::span<const TokenId> ids, std::size_t bytes);

/// Tokenizes the files of `source` on its cores, and gives `take` the ids in order. A document is a file of plain text,
/// or a row. Each that is not empty gets the tokenizer's opening tokens and the end token, unless the whole
/// source is one plain text.
void tokenize_documents(TextReader& reader, const DataSource& source, Monitor& monitor,
                        const std::function<void(std::span<const TokenId>)>& take);

}  // namespace lockstep

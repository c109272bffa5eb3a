#pragma once

#include <memory>
#include <string>

#include "data/dataset.hpp"

namespace lockstep {

class GrowingBytes;
class TextReader;

/// Tokenizes all rows, and appends them to `parsed`. Returns the summary that `make_conversations` needs with them.
std::string parse_conversations(TextReader& reader, const DataSource& source, GrowingBytes& parsed,
                                MemoryBudget& memory, Monitor& monitor);

struct ParsedConversations {
  std::string_view bytes;
  std::string_view summary;             ///< Empty, like the bytes, for a shard without rows.
  std::shared_ptr<const Buffer> owner;  ///< Of both.
};

/// Completes `schema`. Refuses a source in which no row has anything to learn from. All ranks call it together.
std::unique_ptr<Dataset> make_conversations(Schema schema, const DataSource& source, ParsedConversations parsed);

}  // namespace lockstep

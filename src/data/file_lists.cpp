#include "data/file_lists.hpp"

#include "core/json.hpp"

namespace lockstep {

void FileLists::merge(std::string_view text) {
  try {
    lists_.merge(SortedJson::parse(text).get<decltype(lists_)>());
  } catch (const SortedJson::exception&) {
    return;
  }
}

std::string FileLists::text() const { return SortedJson(lists_).dump(); }

}  // namespace lockstep

#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/hash.hpp"
#include "core/text.hpp"

namespace lockstep {

/// The files that each folder or glob had when a run began. A resumed run reads only those, so files may be added
/// while it trains. Names are kept as hashes.
class FileLists {
 public:
  /// Adds the lists of a `text`. One that is damaged adds none, and the data's hash then decides.
  void merge(std::string_view text);
  std::string text() const;
  bool empty() const { return lists_.empty(); }

  /// Removes the files that `source` did not have at first, and returns their names. A new source keeps all.
  template <class File, class Name = std::identity>
  std::vector<std::string> remove_added(std::string_view source, std::vector<File>& files, Name name_of = {}) {
    const auto hash_of = [&](const File& file) { return hash_text(std::invoke(name_of, file)); };
    const auto [entry, is_new] = lists_.try_emplace(format_hash(hash_text(source)));
    std::vector<std::uint64_t>& known = entry->second;
    if (is_new) {
      std::ranges::transform(files, std::back_inserter(known), hash_of);
      std::ranges::sort(known);
    }
    const auto is_added = [&](const File& file) { return !std::ranges::binary_search(known, hash_of(file)); };
    std::vector<std::string> added;
    if (std::ranges::all_of(files, is_added)) return added;  // This is other data, which its hash will show.
    for (const File& file : files) {
      if (is_added(file)) added.push_back(std::invoke(name_of, file));
    }
    std::erase_if(files, is_added);
    return added;
  }

 private:
  std::map<std::string, std::vector<std::uint64_t>> lists_;  ///< Sorted, by the hash of their source.
};

}  // namespace lockstep

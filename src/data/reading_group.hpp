#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/memory.hpp"
#include "core/range.hpp"

namespace lockstep {

/// The ranks that read one source together. All of them make the same calls. This one is a rank on its own.
class ReadingGroup {
 public:
  virtual ~ReadingGroup() = default;

  /// The bytes that `parse` gives, which hold no pointers and are only read. Ranks of a host that read the same files
  /// parse them once, and keep one copy.
  virtual Buffer parse_once(const std::function<Buffer()>& parse) { return parse(); }

  /// For work on `count` files that all ranks have: those that this rank sees to, and what each rank found in its own.
  virtual Range own_part(std::size_t count) const { return {0, count}; }
  virtual std::vector<std::string> across_parts(std::string_view own) { return {std::string(own)}; }

  /// Whether each rank has rows of its own. It may then have none, or an empty file.
  virtual bool is_sharded() const { return false; }

  /// What each shard says of its rows, in the order of the ranks. Without shards, only `own`.
  virtual std::vector<std::string> across_shards(std::string_view own) { return {std::string(own)}; }

  /// Like `across_shards`, for numbers.
  std::vector<std::vector<double>> numbers_across_shards(std::span<const double> own) {
    std::vector<std::vector<double>> all;
    for (const std::string& bytes : across_shards({reinterpret_cast<const char*>(own.data()), own.size_bytes()})) {
      bytes.copy(reinterpret_cast<char*>(all.emplace_back(bytes.size() / sizeof(double)).data()), bytes.size());
    }
    return all;
  }

  static ReadingGroup& alone() {
    static ReadingGroup group;
    return group;
  }
};

}  // namespace lockstep

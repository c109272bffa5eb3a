#pragma once

#include <functional>
#include <optional>

#include "checkpoint/checkpoint_file.hpp"
#include "checkpoint/run_folder.hpp"

namespace lockstep {

/// A checkpoint whose files lie on the job's disks, and the ranks that will read them. All ranks have one.
struct FoundCheckpoint {
  struct Source {
    std::filesystem::path path;
    int rank = 0;
  };

  Checkpoint checkpoint;
  int sender = 0;               ///< A rank whose disk has the checkpoint's own file.
  std::vector<Source> sources;  ///< Of its values.

  /// Gets a tensor's name, and its elements from `first` on.
  using Visit = std::function<void(const std::string& tensor, std::size_t first, std::span<const std::byte> values)>;

  /// Shows all ranks all values, a piece at a time. They call it together.
  void read(Job& job, const Visit& visit) const;
};

/// The newest sound one, or nothing if there are none at all. It names those that are damaged, and refuses if all are.
/// All ranks call it together.
std::optional<FoundCheckpoint> find_newest_checkpoint(Job& job, const RunFolder& folder);

/// The one at `path`, on any host, or the newest in that folder. Refuses if there is none. All ranks call it together.
FoundCheckpoint find_checkpoint(Job& job, const std::filesystem::path& path);

}  // namespace lockstep

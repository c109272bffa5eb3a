#include "checkpoint/retention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "checkpoint/run_files.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// Newest first.
std::vector<fs::path> checkpoints_up_to(const fs::path& folder, std::uint64_t step) {
  std::vector<fs::path> paths;
  for (const std::uint64_t other : checkpoint_steps_in(folder)) {
    if (other <= step) paths.push_back(folder / checkpoint_name(other));
  }
  return paths;
}

/// Those after `sound_step`, except that of `step`.
std::vector<std::uint64_t> damaged_steps(const fs::path& folder, std::uint64_t sound_step, std::uint64_t step) {
  std::vector<std::uint64_t> steps = checkpoint_steps_in(folder);
  std::erase_if(steps, [&](std::uint64_t other) { return other <= sound_step || other == step; });
  return steps;
}

bool remove_checkpoint(const fs::path& path) {
  std::error_code left_for_next_time;
  if (!fs::remove(path, left_for_next_time)) return false;
  fs::remove_all(parts_folder_of(path), left_for_next_time);
  return true;
}

// From the oldest on, so that one which has stayed is not removed for the sake of a newer one.
void thin_out(std::vector<fs::path> paths, double seconds_apart) {
  constexpr std::size_t kNewestKept = 2;
  std::optional<fs::file_time_type> last_kept;
  for (; paths.size() > kNewestKept; paths.pop_back()) {
    std::error_code unknown;
    const fs::file_time_type written = fs::last_write_time(paths.back(), unknown);
    if (unknown) continue;
    if (last_kept && std::chrono::abs(written - *last_kept) < std::chrono::duration<double>(seconds_apart)) {
      remove_checkpoint(paths.back());
    } else {
      last_kept = written;
    }
  }
}

// Parts without a manifest were left by a launch that was killed, and one on another number of ranks may have reached
// this step too.
void remove_stray_parts(const fs::path& folder, std::uint64_t step, int ranks) {
  std::error_code left_for_next_time;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, left_for_next_time)) {
    const fs::path manifest = fs::path(entry.path()).replace_extension(".safetensors");
    if (is_checkpoint_name(manifest.filename()) && entry.path() == parts_folder_of(manifest) &&
        !exists(manifest, left_for_next_time))
      fs::remove_all(entry.path(), left_for_next_time);
  }
  const std::string ending = fmt::format("-of-{}.safetensors", ranks);
  const fs::path parts = parts_folder_of(folder / checkpoint_name(step));
  for (const fs::directory_entry& part : fs::directory_iterator(parts, left_for_next_time)) {
    if (!part.path().string().ends_with(ending)) fs::remove(part.path(), left_for_next_time);
  }
}

}  // namespace

void Retention::prune(const fs::path& folder, std::uint64_t sound_step, std::uint64_t step, int ranks) const {
  for (const std::uint64_t damaged : damaged_steps(folder, sound_step, step)) {
    if (damaged < step) remove_checkpoint(folder / checkpoint_name(damaged));
  }
  if (seconds_apart > 0) thin_out(checkpoints_up_to(folder, step), seconds_apart);
  for (std::uint64_t kept = 0; const fs::path& path : checkpoints_up_to(folder, step)) {
    if (++kept > count) remove_checkpoint(path);
  }
  remove_stray_parts(folder, step, ranks);
}

bool remove_least_useful_checkpoint(const fs::path& folder, std::uint64_t sound_step, std::uint64_t step) {
  if (const std::vector<std::uint64_t> damaged = damaged_steps(folder, sound_step, step); !damaged.empty())
    return remove_checkpoint(folder / checkpoint_name(damaged.front()));
  const std::vector<fs::path> paths = checkpoints_up_to(folder, sound_step);
  return paths.size() > 1 && remove_checkpoint(paths.back());
}

}  // namespace lockstep

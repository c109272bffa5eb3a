#include "checkpoint/found_checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kLooking = "looking for checkpoints";
constexpr std::string_view kSending = "sending the checkpoint";

std::string share_header(Job& job, const FoundCheckpoint::Source& source) {
  std::string text;
  if (job.rank() == source.rank) {
    InputFile file(source.path, job);
    text = read_header_text(file);
  }
  return job.broadcast_text(text, source.rank, kSending);
}

class Search {
 public:
  Search(Job& job, const RunFolder& folder) : job_(job), folder_(folder) {
    if (folder.writes_here()) own_steps_ = checkpoint_steps_in(folder.path());
  }

  std::set<std::uint64_t, std::greater<>> steps_on_any_disk() {
    std::set<std::uint64_t, std::greater<>> steps;
    for (const std::string& theirs : job_.all_gather_text(as_text<std::uint64_t>(own_steps_), kLooking))
      std::ranges::copy(from_text<std::uint64_t>(theirs), std::inserter(steps, steps.end()));
    return steps;
  }

  std::optional<FoundCheckpoint> try_step(std::uint64_t step) {
    const std::filesystem::path path = folder_.path() / checkpoint_name(step);
    const bool is_here = std::ranges::count(own_steps_, step) > 0;
    const bool is_sound = is_here && checksum_if_sound(path, job_);
    if (is_here && !is_sound) note_damage(path);
    const std::vector<int> ranks = ranks_where(job_, is_sound, kLooking);
    if (ranks.empty()) return {};

    const FoundCheckpoint::Source own_file{path, ranks.front()};
    FoundCheckpoint found{{path, parse_safetensors_header(share_header(job_, own_file), path)}, ranks.front()};
    found.sources =
        found.checkpoint.parts().empty() ? std::vector{own_file} : find_parts(path, found.checkpoint.parts());
    return found.sources.empty() ? std::nullopt : std::optional(std::move(found));
  }

  bool lacks_parts() const { return lacks_parts_; }

  std::vector<std::string> all_damage() {
    std::vector<std::string> all = job_.all_gather_text(format_list(damage_), kLooking);
    std::erase(all, "");
    return all;
  }

 private:
  static constexpr char kAbsent = 'a';
  static constexpr char kUnread = 'u';
  static constexpr char kSound = 's';

  void note_damage(const std::filesystem::path& path) {
    damage_.push_back(fmt::format("{} on {}", path.string(), job_.runtime().host().name));
  }

  /// A rank to read each part, or none if one is lost. On each disk, one rank answers for a part, so that they share
  /// the work. A copy is read only if the one before it was damaged.
  std::vector<FoundCheckpoint::Source> find_parts(const std::filesystem::path& checkpoint,
                                                  std::span<const std::uint64_t> checksums) {
    const auto path_of = [&](std::size_t part) { return part_path(checkpoint, part, checksums.size()); };
    std::string own(checksums.size(), kAbsent);
    for (const std::vector<int>& disk : folder_.disks()) {
      for (std::size_t part = 0; part < own.size(); ++part) {
        std::error_code missing;
        if (disk[part % disk.size()] == job_.rank() && exists(path_of(part), missing)) own[part] = kUnread;
      }
    }
    while (true) {
      const std::vector<std::string> all = job_.all_gather_text(own, kLooking);
      std::vector<FoundCheckpoint::Source> sources;
      for (std::size_t part = 0; part < own.size(); ++part) {
        const auto holder = std::ranges::find_if(all, [&](const std::string& its) { return its[part] != kAbsent; });
        const auto rank = static_cast<int>(holder - all.begin());
        if (holder == all.end()) {
          lacks_parts_ = true;
          if (job_.rank() == 0) damage_.push_back(path_of(part).string() + ", which no host of this job has whole");
          return {};
        }
        if ((*holder)[part] == kSound) {
          sources.push_back({path_of(part), rank});
        } else if (rank == job_.rank()) {
          own[part] = checksum_if_sound(path_of(part), job_) == checksums[part] ? kSound : kAbsent;
          if (own[part] == kAbsent) note_damage(path_of(part));
        }
      }
      if (sources.size() == own.size()) return sources;
    }
  }

  Job& job_;
  const RunFolder& folder_;
  std::vector<std::uint64_t> own_steps_;
  std::vector<std::string> damage_;
  bool lacks_parts_ = false;
};

}  // namespace

std::optional<FoundCheckpoint> find_newest_checkpoint(Job& job, const RunFolder& folder) {
  Search search(job, folder);
  std::optional<FoundCheckpoint> found;
  for (const std::uint64_t step : search.steps_on_any_disk()) {
    found = search.try_step(step);
    if (found) break;
  }
  const std::vector<std::string> damage = search.all_damage();
  if (!found && search.lacks_parts()) {
    throw JointError(FailureKind::input,
                     fmt::format("no checkpoint has all its parts: {}. Resume on more of the run's hosts, or copy the "
                                 "parts from them",
                                 format_list(damage)),
                     {});
  }
  if (!found && !damage.empty()) {
    throw JointError(FailureKind::input,
                     fmt::format("every checkpoint is damaged or unreadable: {}. Restore one; or to start afresh, "
                                 "remove them or choose another --out",
                                 format_list(damage)),
                     {});
  }
  if (!damage.empty()) job.note("warning: passing over what is damaged or unreadable: " + format_list(damage));
  return found;
}

void FoundCheckpoint::read(Job& job, const Visit& visit) const {
  std::vector<char> buffer;
  for (const Source& source : sources) {
    const std::string header = share_header(job, source);
    const bool reads = job.rank() == source.rank;
    std::ifstream file;
    if (reads) file.open(source.path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(sizeof(std::uint64_t) + header.size()));
    for (const StoredTensor& tensor : parse_safetensors_header(header, source.path).tensors) {
      const std::pair origin = checkpoint.parts().empty() ? std::pair(tensor.name, 0UL) : origin_of_slice(tensor.name);
      const std::size_t size = size_of(tensor.type);
      for_each_run(tensor.size(), kHashPieceBytes / size, [&](Range piece) {
        buffer.resize(piece.size() * size);
        if (reads && !file.read(buffer.data(), std::ssize(buffer)))
          refuse("cannot read {}, which was sound a moment ago", source.path.string());
        job.broadcast(std::as_writable_bytes(std::span(buffer)), source.rank, kSending);
        visit(origin.first, origin.second + piece.begin, std::as_bytes(std::span(buffer)));
      });
    }
  }
}

}  // namespace lockstep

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
#include "watch/launcher.hpp"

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
  /// `disks` has the ranks of each. On each, the rank that `looks` speaks for whole files.
  Search(Job& job, const std::vector<std::vector<int>>& disks, bool looks) : job_(job), disks_(disks), looks_(looks) {}

  std::optional<FoundCheckpoint> newest_in(const std::filesystem::path& folder) {
    const std::vector<std::uint64_t> own_steps = looks_ ? checkpoint_steps_in(folder) : std::vector<std::uint64_t>();
    std::set<std::uint64_t, std::greater<>> steps;
    for (int rank = 0; const std::string& theirs : job_.all_gather_text(as_text<std::uint64_t>(own_steps), kLooking)) {
      std::ranges::copy(from_text<std::uint64_t>(theirs), std::inserter(steps, steps.end()));
      if (!theirs.empty()) holders_.push_back(rank);
      ++rank;
    }
    for (const std::uint64_t step : steps) {
      if (std::optional<FoundCheckpoint> found = at(folder / checkpoint_name(step))) return found;
    }
    return {};
  }

  std::optional<FoundCheckpoint> at(const std::filesystem::path& path) {
    std::error_code missing;
    const bool is_here = looks_ && exists(symlink_status(path, missing));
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

  /// The ranks whose disks had any checkpoint in the folder.
  const std::vector<int>& holders() const { return holders_; }

  bool has_met_damage() { return !ranks_where(job_, has_damaged_file_, kLooking).empty(); }

  /// Warns of damage, or refuses if nothing else was `found`.
  void report_damage(bool found, std::string_view problem, std::string_view advice) {
    std::vector<std::string> damage = job_.all_gather_text(format_list(damage_), kLooking);
    std::erase(damage, "");
    if (damage.empty()) return;
    const std::string list = format_list(damage);
    if (found) return job_.note("warning: passing over what is damaged or unreadable: " + list);
    throw JointError(FailureKind::input,
                     lacks_parts_
                         ? fmt::format("no checkpoint has all its parts: {}. Resume on more of the run's hosts, "
                                       "or copy the parts from them",
                                       list)
                         : fmt::format("{}: {}. {}", problem, list, advice),
                     {});
  }

 private:
  static constexpr char kAbsent = 'a';
  static constexpr char kUnread = 'u';
  static constexpr char kSound = 's';

  void note_damage(const std::filesystem::path& path) {
    has_damaged_file_ = true;
    damage_.push_back(fmt::format("{} on {}", path.string(), job_.runtime().host().name));
  }

  /// A rank to read each part, or none if one is lost. On each disk, one rank answers for a part, so that they share
  /// the work. A copy is read only if the one before it was damaged.
  std::vector<FoundCheckpoint::Source> find_parts(const std::filesystem::path& checkpoint,
                                                  std::span<const std::uint64_t> checksums) {
    const auto path_of = [&](std::size_t part) { return part_path(checkpoint, part, checksums.size()); };
    std::string own(checksums.size(), kAbsent);
    for (const std::vector<int>& disk : disks_) {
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
  const std::vector<std::vector<int>>& disks_;
  bool looks_;
  std::vector<int> holders_;
  std::vector<std::string> damage_;
  bool lacks_parts_ = false;
  bool has_damaged_file_ = false;
};

}  // namespace

std::optional<FoundCheckpoint> find_newest_checkpoint(Job& job, const RunFolder& folder) {
  Search search(job, folder.disks(), folder.writes_here());
  std::optional<FoundCheckpoint> found = search.newest_in(folder.path());
  search.report_damage(found.has_value(), "every checkpoint is damaged or unreadable",
                       "Restore one; or to start afresh, remove them or choose another --out");
  // Damage is lasting, so an older checkpoint must then serve. A host that is away may come back.
  const std::uint64_t saved = broadcast_value(job, step_saved_earlier(folder.path().native()), 0, kLooking);
  if ((found ? found->checkpoint.position().steps : 0) < saved && !search.has_met_damage()) {
    throw JointError(
        FailureKind::input,
        fmt::format("the job has saved {}, which these hosts lack. It lies on hosts that are not in the job "
                    "now, or it was deleted",
                    (folder.path() / checkpoint_name(saved)).string()),
        {});
  }
  // Somebody who deletes the folder where the job is started may mean to start afresh.
  if (found && std::ranges::count(folder.disks().front(), search.holders().front()) == 0) {
    const Layout& layout = job.runtime().layout();
    std::vector<std::string> hosts;
    for (const int rank : search.holders()) hosts.push_back(layout.host_of(rank).name);
    job.note(fmt::format(
        "warning: {0} on {1} has no checkpoint, so the run comes from {0} on {2}. To start afresh, remove that folder "
        "on every host, or choose another --out",
        folder.path().string(), layout.host_of(0).name, format_list(hosts)));
  }
  return found;
}

// It is not known which hosts share a disk, so each looks for itself.
FoundCheckpoint find_checkpoint(Job& job, const std::filesystem::path& path) {
  std::vector<std::vector<int>> disks;
  for (const Host& host : job.runtime().layout().hosts) disks.push_back(host.ranks);
  Search search(job, disks, job.runtime().place_on_host() == 0);
  std::error_code missing;
  const bool is_folder = !ranks_where(job, is_directory(path, missing), kLooking).empty();
  std::optional<FoundCheckpoint> found = is_folder ? search.newest_in(path) : search.at(path);
  search.report_damage(found.has_value(), "--resume-from names no sound checkpoint",
                       "A model's own file is for --init");
  if (found) return std::move(*found);
  throw JointError(FailureKind::input,
                   fmt::format("{} {}; give a checkpoint-STEP.safetensors, or a run's folder", path.string(),
                               is_folder ? "holds no checkpoint" : "does not exist"),
                   {});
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

#include "engine/data_loader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "backend/cpu/cores.hpp"
#include "cluster/agree.hpp"
#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/open_dataset.hpp"
#include "data/source_files.hpp"
#include "engine/agreement.hpp"

namespace lockstep {
namespace {

/// Whether the ranks of each host name one source, of the same kind on all hosts, and some host has several ranks.
bool can_share_parsing(Job& job, const Layout& layout, const std::string& source) {
  const std::string own = source.empty() ? "" : std::filesystem::absolute(source).string();
  const std::vector<std::string> paths = job.all_gather_text(own, "comparing the data's paths");
  const auto extension = [&](int rank) { return std::filesystem::path(paths[rank]).extension(); };
  const auto& hosts = layout.hosts;
  for (const auto& host : hosts) {
    for (const int rank : host.ranks) {
      if (paths[rank] != paths[host.ranks.front()] || extension(rank) != extension(0)) return false;
    }
  }
  return hosts.size() < paths.size();
}

/// Every rank reads all rows.
class WholeCopies final : public ReadingGroup {
 public:
  WholeCopies(Job& job, Runtime& runtime, SharedMemory& memory, const std::string& source)
      : job_(job),
        runtime_(runtime),
        memory_(memory),
        shares_parsing_(can_share_parsing(job, runtime.layout(), source)) {}

  Buffer parse_once(const std::function<Buffer()>& parse) override {
    if (!shares_parsing_) return parse();
    const int first = runtime_.host().ranks.front();
    Buffer parsed = job_.rank() == first ? parse() : Buffer();
    const std::vector<std::size_t> sizes =
        all_gather_value(job_, parsed.as<std::byte>().size(), "sharing the parsed data");
    // A window has one size on all hosts. If their data differs, that is reported next.
    const std::size_t max_bytes = std::ranges::max(sizes);
    if (memory_.find_shortage(0, max_bytes)) return send_round_host(std::move(parsed), sizes[first]);
    const auto window = std::make_shared<Buffer>(memory_.allocate(max_bytes, SharedMemory::Copies::one_for_the_host));
    std::ranges::copy(parsed.as<std::byte>(), window->as<std::byte>().begin());
    job_.barrier("sharing the parsed data");
    return {window->as<std::byte>().data(), sizes[first], [window](std::byte*) {}};
  }

  Range own_part(std::size_t count) const override { return part_of({0, count}, job_.rank(), job_.size()); }
  std::vector<std::string> across_parts(std::string_view own) override {
    return job_.all_gather_text(own, "checking the data");
  }

 private:
  Buffer send_round_host(Buffer parsed, std::size_t bytes) {
    constexpr std::size_t kPieceBytes = std::size_t{8} << 20;
    if (parsed.as<std::byte>().empty()) parsed = allocate_host(bytes);
    runtime_.checked("sending the parsed data", 0, [&] {
      for (std::size_t done = 0; done < bytes; done += kPieceBytes) {
        const auto count = static_cast<int>(std::min(kPieceBytes, bytes - done));
        check_mpi(MPI_Bcast(&parsed.as<std::byte>()[done], count, MPI_BYTE, 0, runtime_.host_world()), "MPI_Bcast");
        job_.progress();
      }
    });
    return parsed;
  }

  Job& job_;
  Runtime& runtime_;
  SharedMemory& memory_;
  bool shares_parsing_;
};

/// Each rank reads rows of its own.
class OwnShards final : public ReadingGroup {
 public:
  explicit OwnShards(Job& job) : job_(job) {}

  bool is_sharded() const override { return true; }
  std::vector<std::string> across_shards(std::string_view own) override {
    return job_.all_gather_text(own, "comparing the shards");
  }

 private:
  Job& job_;
};

void refuse_unread_shards(Job& job, const std::string& pattern) {
  job.phase("looking for the shards of " + pattern);
  const std::vector<std::string> unread = shards_left_unread(pattern, job.size());
  if (unread.empty()) return;
  refuse(
      "no rank would read {}, since the job has {}, counted from 0. Start a rank for each shard, or on a shared "
      "disk write * in place of {{rank}}",
      format_list(unread), format_count(job.size(), "rank"));
}

/// Returns the hash of this rank's shard.
std::uint64_t agree_on_shards(Job& job, const Dataset& data, std::string_view option) {
  const Schema& schema = data.schema();
  agree(job, fmt::format("shards of {}", option),
        std::array{Fact{"the feature count", format_count(schema.features)},
                   Fact{"the number of label columns", format_count(schema.label_columns)}},
        "All shards must have the same columns.");
  if (total_rows(data) == 0) refuse("all shards of {} are empty", option);
  return data.content_hash(job);
}

}  // namespace

// Lists can be long, and most jobs' ranks all have the same.
std::string DataLoader::gather_file_lists() {
  constexpr std::string_view kLabel = "gathering the lists of files";
  Job& job = engine_.job();
  FileLists& lists = file_lists_.value();
  const std::string own = lists.text();
  const std::vector<std::uint64_t> hashes = all_gather_value(job, hash_text(own), kLabel);
  if (std::ranges::count(hashes, hashes.front()) < job.size()) {
    for (const std::string& theirs : job.all_gather_text(own, kLabel)) lists.merge(theirs);
  }
  return lists.empty() ? "" : lists.text();
}

DataLoader::Loaded DataLoader::load(DataSource source, std::string_view option) {
  Job& job = engine_.job();
  const bool sharded = names_shards(source.data);
  agree_on_options(job, std::array{Fact{fmt::format("{{rank}} in {}", option), sharded ? "there" : "missing"}});
  if (!source.labels.empty() && names_shards(source.labels) != sharded) {
    refuse("{} and {} must both have {{rank}} in them, or neither", option, source.labels_option);
  }
  if (sharded) {
    if (job.rank() == runtime_.host().ranks.front()) refuse_unread_shards(job, source.data);
    source.data = shard_of(source.data, job.rank());
    source.labels = shard_of(source.labels, job.rank());
    groups_.push_back(std::make_unique<OwnShards>(job));
  } else {
    groups_.push_back(std::make_unique<WholeCopies>(job, runtime_, shared_memory_, source.data));
  }
  source.cores = sharded ? allowed_cores() : engine_.cores_of_host();
  source.group = groups_.back().get();
  source.note = [&job](std::string_view line) { job.note(line); };
  source.lists_by_legacy_rules = source.lists_by_legacy_rules || lists_by_legacy_rules();
  source.file_lists = file_lists_ ? &*file_lists_ : nullptr;
  source.resumed_selections = resumed_ ? &*resumed_ : nullptr;
  std::optional<LibraryScope> parsing;
  if (source.extensions == nullptr || source.extensions->data.empty()) parsing.emplace(engine_.activity());
  std::unique_ptr<Dataset> data = open_dataset(source, engine_.memory(), job);
  const std::uint64_t own_hash = sharded ? agree_on_shards(job, *data, option) : agree_on_data(job, *data, option);
  const std::shared_ptr<const FileSelection>& selection = data->schema().selection;
  for (const std::string& text : source.group->across_shards(selection ? SortedJson(*selection).dump() : "")) {
    if (!text.empty()) selections_.push_back(SortedJson::parse(text).get<FileSelection>());
  }
  const std::uint64_t hash = selection ? selection->data_hash : own_hash;
  if (!sharded) return {std::move(data), hash};
  const std::vector<std::uint64_t> hashes = all_gather_value(job, hash, "comparing the shards");
  return {std::move(data), hash_bytes(std::as_bytes(std::span(hashes)))};
}

}  // namespace lockstep

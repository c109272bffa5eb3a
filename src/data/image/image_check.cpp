#include "data/image/image_check.hpp"

#include <algorithm>
#include <numeric>

#include "core/clock.hpp"
#include "core/hash.hpp"
#include "core/input_file.hpp"
#include "data/image/decoder_pool.hpp"

namespace lockstep {
namespace {

/// For other threads: their reading shows that the rank advances, and leaves its phase alone.
class ProgressOnly final : public Monitor {
 public:
  explicit ProgressOnly(Monitor& monitor) : monitor_(monitor) {}
  void phase(std::string_view /*name*/) override {}
  void progress() override { monitor_.progress(); }

 private:
  Monitor& monitor_;
};

using FilesByHash = std::vector<std::pair<std::uint64_t, const ImageFile*>>;

FilesByHash kept_files(std::span<const ImageFile> files, const FileSelection& selection) {
  FilesByHash kept;
  for (const ImageFile& file : files) {
    const std::uint64_t hash = hash_text(file.name);
    if (!std::ranges::binary_search(selection.left_out, hash)) kept.emplace_back(hash, &file);
  }
  return kept;
}

std::uint64_t hash_of_names(const FilesByHash& files) {
  std::uint64_t hash = 0;
  for (const auto& file : files) hash = hash_text(file.second->name, hash);
  return hash;
}

// Reading all on every host would take as long as an epoch. The names' hashes choose the same few everywhere.
std::vector<std::uint64_t> sample_contents(FilesByHash files, Monitor& monitor) {
  constexpr std::size_t kSampleFiles = 64;
  const std::size_t count = std::min(files.size(), kSampleFiles);
  std::ranges::partial_sort(files, files.begin() + static_cast<std::ptrdiff_t>(count));
  std::vector<std::uint64_t> sample;
  for (const auto& [name_hash, file] : std::span(files).first(count)) {
    const ReadScope reading(file->path);
    sample.push_back(hash_text(read_image_file(*file, monitor)));
  }
  return sample;
}

// A few may have been mended. If many differ, they are other images under the same names.
bool are_mostly_the_same(std::span<const std::uint64_t> sample, std::span<const std::uint64_t> earlier) {
  if (sample.size() != earlier.size()) return false;
  const std::size_t changed = std::transform_reduce(sample.begin(), sample.end(), earlier.begin(), std::size_t{0},
                                                    std::plus(), std::not_equal_to());
  return changed <= std::max<std::size_t>(sample.size() / 8, 1);
}

std::optional<ImageCheck> resume_selection(const DataSource& source, std::span<const ImageFile> files,
                                           Monitor& monitor) {
  if (source.resumed_selections == nullptr) {
    if (!source.lists_by_legacy_rules) return {};
    return ImageCheck{.is_resumed = true, .sample = sample_contents(kept_files(files, {}), monitor)};
  }
  for (const FileSelection& selection : *source.resumed_selections) {
    const FilesByHash kept = kept_files(files, selection);
    if (hash_of_names(kept) != selection.names_hash) continue;
    std::vector<std::uint64_t> sample = sample_contents(kept, monitor);
    if (are_mostly_the_same(sample, selection.sample)) return ImageCheck{selection, true, std::move(sample)};
  }
  return {};
}

/// What one rank found in its part of the files.
struct Findings {
  std::size_t files = 0;
  std::vector<std::uint64_t> left_out;
  std::vector<std::string> faults;
  std::size_t significant_bits = 0;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Findings, files, left_out, faults, significant_bits)
};

Findings decode_each(const DataSource& source, std::span<const ImageFile> files, Monitor& monitor) {
  constexpr std::size_t kFilesAhead = 64;
  constexpr double kSecondsBetweenLines = 3;
  DecoderPool decoders(
      [&](RowId id) {
        const Picture picture = decode_picture(read_image_file(files[id], monitor), files[id].path, Decode::check);
        return DecoderPool::Bytes{static_cast<std::uint8_t>(picture.significant_bits)};
      },
      0);
  Findings found{files.size()};
  double said_at = now_seconds();
  for (RowId id = 0, requested = 0; id < files.size(); ++id) {
    for (; requested < std::min(id + kFilesAhead, files.size()); ++requested) decoders.request({&requested, 1});
    try {
      const ReadScope reading(files[id].path);
      found.significant_bits = std::max<std::size_t>(found.significant_bits, decoders.take(id)->front());
    } catch (const UndecodableImage& fault) {
      found.left_out.push_back(hash_text(files[id].name));
      found.faults.emplace_back(fault.what());
    }
    if (now_seconds() - said_at < kSecondsBetweenLines) continue;
    source.note(fmt::format("checking the images of {}: {}%", source.data, 100 * id / files.size()));
    said_at = now_seconds();
  }
  return found;
}

Findings merged(const std::vector<std::string>& texts) {
  Findings all;
  for (const std::string& text : texts) {
    const auto theirs = SortedJson::parse(text).get<Findings>();
    all.files += theirs.files;
    all.left_out.insert(all.left_out.end(), theirs.left_out.begin(), theirs.left_out.end());
    all.faults.insert(all.faults.end(), theirs.faults.begin(), theirs.faults.end());
    all.significant_bits = std::max(all.significant_bits, theirs.significant_bits);
  }
  std::ranges::sort(all.left_out);
  return all;
}

void report_faults(const DataSource& source, const Findings& all) {
  constexpr std::size_t kMaxListed = 10;
  if (all.faults.empty()) return;
  const std::size_t listed = source.lists_all_faults ? all.faults.size() : std::min(all.faults.size(), kMaxListed);
  const bool are_too_many = 100 * all.faults.size() > all.files;
  for (std::size_t i = 0; i < listed && (source.lists_all_faults || !are_too_many); ++i)
    source.note("warning: " + all.faults[i]);
  const std::string count = fmt::format("{} of the {} in {} cannot be decoded", format_count(all.faults.size()),
                                        format_count(all.files, "image"), source.data);
  const char* const advice = listed < all.faults.size() ? "; train --dry-run lists them all" : "";
  if (are_too_many)
    refuse("{}, which is over 1%: {}. Replace or remove them{}", count, format_list(all.faults, 3), advice);
  source.note(fmt::format("warning: {}, and {}{}", count,
                          source.needs_labels ? "will be left out" : "will get no prediction", advice));
}

}  // namespace

std::string read_image_file(const ImageFile& file, Monitor& monitor) {
  constexpr std::uint64_t kMaxFileBytes = std::uint64_t{1} << 30;
  ProgressOnly progress(monitor);
  InputFile input(file.path, progress);
  const std::uint64_t size = input.size().value_or(file.bytes);
  if (size > kMaxFileBytes) refuse("{} is larger than the limit of {}", file.path, format_bytes(kMaxFileBytes));
  std::string bytes(size, '\0');
  bytes.resize(input.read(bytes));
  return bytes;
}

bool ImageCheck::leaves_out(const ImageFile& file) const {
  return std::ranges::binary_search(selection.left_out, hash_text(file.name));
}

ImageCheck check_images(const DataSource& source, std::span<const ImageFile> files, Monitor& monitor) {
  ReadingGroup& group = *source.group;
  monitor.phase("checking the images of " + source.data);
  const std::optional<ImageCheck> resumed = resume_selection(source, files, monitor);
  const auto across_ranks = [&](const std::string& own) {
    return group.is_sharded() ? group.across_shards(own) : group.across_parts(own);
  };
  if (std::ranges::count(across_ranks(resumed ? "yes" : "no"), "no") == 0 && resumed) {
    if (const std::size_t count = resumed->selection.left_out.size(); count > 0)
      source.note(
          fmt::format("leaving out {} that could not be decoded when the run began", format_count(count, "image")));
    return *resumed;
  }
  const Findings own = decode_each(source, slice(files, group.own_part(files.size())), monitor);
  const Findings all = merged(across_ranks(SortedJson(own).dump()));
  report_faults(source, all);
  ImageCheck check{{group.is_sharded() ? own.left_out : all.left_out}, false, {}, all.significant_bits};
  std::ranges::sort(check.selection.left_out);
  const FilesByHash kept = kept_files(files, check.selection);
  check.selection.names_hash = hash_of_names(kept);
  check.selection.sample = check.sample = sample_contents(kept, monitor);
  return check;
}

}  // namespace lockstep

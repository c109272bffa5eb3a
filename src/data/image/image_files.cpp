#include "data/image/image_files.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string lower_extension(const fs::path& path) { return lower_case(path.extension().string()); }

// Such as .DS_Store, ._cat.jpg, and what macOS and NAS systems add to a folder.
bool is_hidden(const std::string& name) { return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir"; }

void add_file(const fs::path& path, const std::string& name, const std::string& class_name, ImageListing& listing) {
  constexpr auto kOtherImages =
      std::to_array<std::string_view>({".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"});
  if (std::ranges::count(kOtherImages, lower_extension(path)) > 0) listing.unread.push_back(path);
  if (!names_image(path)) return;
  std::error_code error;
  const std::uint64_t bytes = fs::file_size(path, error);
  if (error) refuse("cannot read {}: {}", path.string(), error.message());
  if (bytes == 0) refuse("{} is not a sound image: it is empty; replace or remove it", path.string());
  // macOS spells an accent apart from its letter.
  listing.files.push_back({path, composed(name).value_or(name), composed(class_name).value_or(class_name), bytes});
}

void add_folder(const fs::path& folder, const fs::path& within, ImageListing& listing, Monitor& monitor) {
  constexpr std::ptrdiff_t kMostDepth = 16;
  if (std::distance(within.begin(), within.end()) > kMostDepth)
    refuse("{} lies over {} folders deep; does a link lead in a circle?", folder.string(), kMostDepth);
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    monitor.progress();
    const fs::path name = within / entry.path().filename();
    if (is_hidden(entry.path().filename())) continue;
    if (std::error_code shows_as_a_file; entry.is_directory(shows_as_a_file)) {
      add_folder(entry.path(), name, listing, monitor);
    } else {
      add_file(entry.path(), name, within.empty() ? "" : *within.begin(), listing);
    }
  }
  if (error) refuse("cannot read {}: {}", folder.string(), error.message());
}

/// Those that are neither hidden nor empty, by their names in lower case.
std::map<std::string, fs::path> folders_in(const fs::path& folder) {
  std::map<std::string, fs::path> folders;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename();
    if (!is_hidden(name) && entry.is_directory(unreadable) && !fs::is_empty(entry, unreadable))
      folders.emplace(lower_case(name), entry);
  }
  return folders;
}

}  // namespace

bool names_image(const std::string& path) {
  const std::string extension = lower_extension(path);
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg" || extension == ".jfif";
}

std::string images_for(const std::string& folder, Split split) {
  constexpr auto kTraining = std::to_array<std::string_view>({"train", "training"});
  constexpr auto kTesting = std::to_array<std::string_view>({"val", "valid", "validation", "test", "testing"});
  std::map<std::string, fs::path> others = folders_in(folder);
  const auto take_first = [&](std::span<const std::string_view> names) {
    std::string first;
    for (const std::string_view name : names) {
      const auto found = others.extract(std::string(name));
      if (found && first.empty()) first = found.mapped();
    }
    return first;
  };
  const std::string training = take_first(kTraining);
  const std::string test = take_first(kTesting);
  // `train` may be a class, like `car`: it is taken for one if it has such siblings, and no class folders inside.
  if (training.empty() || (!others.empty() && !has_class_folders(training))) return folder;
  return split == Split::test && !test.empty() ? test : training;
}

bool has_class_folders(const std::string& folder) { return !folders_in(folder).empty(); }

ImageListing list_images(const std::string& folder, Monitor& monitor) {
  ImageListing listing;
  add_folder(folder, {}, listing, monitor);
  std::ranges::sort(listing.files, {}, [](const ImageFile& file) { return std::tie(file.class_name, file.name); });
  std::ranges::sort(listing.unread);
  return listing;
}

ImageListing list_images(const std::vector<std::string>& paths, Monitor& monitor) {
  ImageListing listing;
  for (const std::string& text : paths) {
    const fs::path path(text);
    monitor.progress();
    const fs::path class_name = path.parent_path().filename();
    add_file(path, class_name / path.filename(), class_name, listing);
  }
  return listing;
}

}  // namespace lockstep

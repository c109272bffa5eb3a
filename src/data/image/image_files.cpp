#include "data/image/image_files.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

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

}  // namespace

bool names_image(const std::string& path) {
  const std::string extension = lower_extension(path);
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg" || extension == ".jfif";
}

std::string split_folder(const std::string& folder, Split split) {
  using Names = std::vector<std::string_view>;
  for (const std::string_view name :
       split == Split::train ? Names{"train", "training"} : Names{"val", "valid", "validation", "test", "testing"}) {
    std::error_code unreadable;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
      if (lower_case(entry.path().filename().string()) == name && entry.is_directory(unreadable)) return entry.path();
    }
  }
  return "";
}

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

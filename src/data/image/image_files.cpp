#include "data/image/image_files.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, lower_case(path.extension().string())) > 0;
}

bool names_png_or_jpeg(const fs::path& path) { return has_extension(path, {".png", ".jpg", ".jpeg", ".jfif"}); }

class ImageLister {
 public:
  ImageLister(bool is_legacy, Monitor& monitor) : is_legacy_(is_legacy), monitor_(monitor) {}

  void add_file(const fs::path& path, const std::string& name, const std::string& class_name) {
    monitor_.progress();
    const bool is_read = is_legacy_ ? names_png_or_jpeg(path) : names_image(path);
    if (!is_read && !names_image(path) &&
        !has_extension(path, {".avif", ".heic", ".jxl", ".pgm", ".ppm", ".tif", ".tiff"}))
      return;
    std::error_code error;
    const std::uint64_t bytes = fs::file_size(path, error);
    if (error && is_read) refuse("cannot read {}: {}", path.string(), error.message());
    // macOS spells an accent apart from its letter.
    (is_read ? listing.files : listing.unread)
        .push_back({path, to_nfc(name).value_or(name), to_nfc(class_name).value_or(class_name), bytes});
  }

  void add_folder(const fs::path& folder, const fs::path& within) {
    constexpr std::ptrdiff_t kMaxDepth = 16;
    if (std::distance(within.begin(), within.end()) > kMaxDepth)
      refuse("{} lies over {} folders deep; does a link lead in a circle?", folder.string(), kMaxDepth);
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      const fs::path name = within / entry.path().filename();
      if (is_hidden(entry.path().filename())) continue;
      if (std::error_code shows_as_a_file; entry.is_directory(shows_as_a_file)) {
        add_folder(entry.path(), name);
      } else {
        add_file(entry.path(), name, within.empty() ? "" : *within.begin());
      }
    }
    if (error) refuse("cannot read {}: {}", folder.string(), error.message());
  }

  ImageListing listing;

 private:
  bool is_legacy_;
  Monitor& monitor_;
};

}  // namespace

bool names_image(const std::string& path) {
  return names_png_or_jpeg(path) || has_extension(path, {".webp", ".gif", ".bmp"});
}

bool is_hidden(const std::string& name) { return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir"; }

ImageListing list_images(const std::string& folder, bool is_legacy, Monitor& monitor) {
  ImageLister lister(is_legacy, monitor);
  lister.add_folder(folder, {});
  for (std::vector<ImageFile>* const files : {&lister.listing.files, &lister.listing.unread})
    std::ranges::sort(*files, {}, [](const ImageFile& file) { return std::tie(file.class_name, file.name); });
  return std::move(lister.listing);
}

ImageListing list_images(const std::vector<std::string>& paths, bool is_legacy, Monitor& monitor) {
  ImageLister lister(is_legacy, monitor);
  std::set<fs::path> names;
  for (const std::string& text : paths) {
    const fs::path path(text);
    const fs::path class_name = path.parent_path().filename();
    // A run remembers its files by their names, so no two may share one.
    const auto [name, is_new] = names.insert(class_name / path.filename());
    lister.add_file(path, is_new || is_legacy ? *name : path, class_name);
  }
  return std::move(lister.listing);
}

}  // namespace lockstep

#pragma once

// Which image files a source names.

#include <string>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

struct ImageFile {
  std::string path;
  std::string name;        ///< Within the source, which is the same on every host.
  std::string class_name;  ///< The folder's at the top of that name; empty for a file that lies in none.
  std::uint64_t bytes = 0;
};

struct ImageListing {
  std::vector<ImageFile> files;   ///< A folder's by class and name, and a glob's in the order of its paths.
  std::vector<ImageFile> unread;  ///< Images in other formats.
};

inline constexpr std::string_view kImageFormats = "PNG, JPEG, WebP, GIF and BMP";

/// By its extension, in any letter case.
bool names_image(const std::string& path);

/// Such as .DS_Store, ._cat.jpg, and what macOS and NAS systems add to a folder.
bool is_hidden(const std::string& name);

// `is_legacy` is as `lists_by_legacy_rules`, under which only PNG and JPEG count.

/// All below `folder`, but for what is hidden.
ImageListing list_images(const std::string& folder, bool is_legacy, Monitor& monitor);

/// Each file's class is the folder that it lies in.
ImageListing list_images(const std::vector<std::string>& paths, bool is_legacy, Monitor& monitor);

}  // namespace lockstep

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
  std::vector<ImageFile> files;     ///< In the byte order of their names.
  std::vector<std::string> unread;  ///< Images in formats other than PNG and JPEG.
};

/// By its extension, in any letter case.
bool names_image(const std::string& path);

/// The folder within for that split, such as `val`; or else the one for training; or else `folder` itself.
std::string images_for(const std::string& folder, Split split);

bool has_class_folders(const std::string& folder);

/// All below `folder`, but for what is hidden.
ImageListing list_images(const std::string& folder, Monitor& monitor);

/// Each file's class is the folder that it lies in.
ImageListing list_images(const std::vector<std::string>& paths, Monitor& monitor);

}  // namespace lockstep

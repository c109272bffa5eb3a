#pragma once

// Finds the images that cannot be decoded before training does, so that all ranks leave out the same.

#include "data/file_selection.hpp"
#include "data/image/image_files.hpp"
#include "data/image/picture.hpp"

namespace lockstep {

/// A read error is a refusal. Any thread may call it, and it leaves the `monitor`'s phase alone.
std::string read_image_file(const ImageFile& file, Monitor& monitor);

struct ImageCheck {
  FileSelection selection;            ///< Without its `data_hash`, unless it is a resumed run's.
  bool is_resumed = false;            ///< The selection is a checkpoint's, and nothing was decoded.
  std::vector<std::uint64_t> sample;  ///< As the files are now.
  std::size_t significant_bits = 0;   ///< The most of any 16-bit file.

  bool leaves_out(const ImageFile& file) const;
};

/// Decodes every file once, spread over the ranks, which all call it together. It names those that are left out, and
/// refuses if they are over 1% of all.
ImageCheck check_images(const DataSource& source, std::span<const ImageFile> files, Monitor& monitor);

}  // namespace lockstep

#pragma once

#include "data/dataset.hpp"
#include "data/image/image_files.hpp"

namespace lockstep {

/// Image files, whose folders are their classes. They are decoded as they are needed. `monitor` must outlive it.
std::unique_ptr<Dataset> open_images(const DataSource& source, ImageListing listing, MemoryBudget& memory,
                                     Monitor& monitor);

}  // namespace lockstep

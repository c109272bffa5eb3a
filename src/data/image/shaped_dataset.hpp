#pragma once

#include "data/dataset.hpp"

namespace lockstep {

/// The shape that `--input-shape` gives, or else the source's model; or an empty one.
Shape wanted_shape(const DataSource& source);

/// The rows of `data` as images with their channels last, if the source wants images and their shape is known.
/// Otherwise `data` itself. Grey images are repeated for a model that takes colour.
std::unique_ptr<Dataset> with_image_shape(std::unique_ptr<Dataset> data, const DataSource& source);

}  // namespace lockstep

#pragma once

#include <span>

#include "data/dataset.hpp"

namespace lockstep {

/// TFRecord files of `tf.train.Example`.
std::unique_ptr<Dataset> open_tfrecords(const DataSource& source, std::span<const std::string> files,
                                        MemoryBudget& memory, Monitor& monitor);

}  // namespace lockstep

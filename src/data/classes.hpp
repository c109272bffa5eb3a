#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/labels.hpp"

namespace lockstep {

/// As the user's file has them, in the order of the targets. Empty for a task without classes.
std::vector<std::string> class_names(const Task& task, const Encoding& encoding);

/// The class that each output stands for. Empty for a task without classes.
std::vector<std::string> output_names(const Task& task, const Encoding& encoding);

/// The class that `--positive-class` names.
std::size_t find_positive_class(const std::string& wanted, const Task& task, const Encoding& encoding);

/// For a target of a task with classes.
inline bool is_ignored(float target) { return target < 0; }

/// A probability as a target counts as the class that it is nearer to.
inline std::size_t class_of(float target) {
  return static_cast<std::size_t>(target) + (target > 0.5F && target < 1 ? 1 : 0);
}

/// How many of `targets` each class has, in each shard. All ranks call these together.
std::vector<std::vector<double>> class_counts_by_shard(std::span<const float> targets, std::size_t classes,
                                                       ReadingGroup& group);
std::vector<std::uint64_t> class_counts(std::span<const float> targets, std::size_t classes, ReadingGroup& group);

/// rows / (classes * count), so that every class that occurs weighs the same in all. One that does not gets 0.
std::vector<float> balanced_weights(std::span<const std::uint64_t> counts);

}  // namespace lockstep

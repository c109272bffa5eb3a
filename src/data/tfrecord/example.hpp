#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "data/tfrecord/example.pb.h"

namespace lockstep {

/// Holds the latest `tf.train.Example` that it was given.
class ExampleParser {
 public:
  /// Refuses a record that is no such message, or has no features.
  void parse(std::string_view record);

  /// The features, sorted by name, with each name once.
  std::span<const tf::NamedFeature* const> features() const { return features_; }

  /// Refuses a name that the example lacks.
  const tf::NamedFeature& feature(std::string_view name) const;

 private:
  tf::Example example_;
  std::vector<const tf::NamedFeature*> features_;
};

}  // namespace lockstep

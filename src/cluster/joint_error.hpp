#pragma once

#include <string>
#include <utility>
#include <vector>

#include "lockstep/error.hpp"

namespace lockstep {

/// An error that the ranks worked out together, and all throw. Its message already names the culprits.
class JointError : public Error {
 public:
  JointError(FailureKind kind, const std::string& message, std::vector<int> culprits)
      : Error(kind, message), culprits_(std::move(culprits)) {}

  const std::vector<int>& culprits() const { return culprits_; }

 private:
  std::vector<int> culprits_;
};

}  // namespace lockstep

#pragma once

#include <filesystem>

#include "lockstep/job.hpp"
#include "train/model.hpp"

namespace lockstep {

/// Where a run keeps what it made: `--out`. With an empty path it keeps nothing, and says so.
class RunFolder {
 public:
  /// Finds out now, not after training, whether the folder can be written.
  RunFolder(Job& job, std::filesystem::path path);

  void keep(const Model& model, const Result& result) const;

 private:
  Job& job_;
  std::filesystem::path path_;
};

}  // namespace lockstep

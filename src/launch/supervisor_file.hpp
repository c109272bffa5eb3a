#pragma once

#include <filesystem>
#include <future>
#include <memory>
#include <optional>

#include "core/file_descriptor.hpp"
#include "core/json.hpp"

namespace lockstep {

/// The file by which `lockstep run` keeps other jobs out of a run's folder between its attempts, and tells
/// `lockstep status` how the job stands.
class SupervisorFile {
 public:
  /// `run` is that of the job's attempts.
  SupervisorFile(const std::filesystem::path& folder, std::string run);

  /// A job matters more than its status, so a failure is ignored, and a disk that hangs is waited for just once.
  void write(const Json& status);

  /// Leaves the file without a status.
  void withdraw() { write(nullptr); }

 private:
  std::filesystem::path path_;
  std::string run_;
  std::shared_ptr<FileDescriptor> file_ = std::make_shared<FileDescriptor>();
  std::future<void> write_;
};

/// The latest `status`, if the job that last took the folder had a supervisor.
std::optional<Json> read_supervisor_file(const std::filesystem::path& folder);

}  // namespace lockstep

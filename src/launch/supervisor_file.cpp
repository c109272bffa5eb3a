#include "launch/supervisor_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <chrono>
#include <fstream>
#include <thread>

#include "checkpoint/folder_lock.hpp"
#include "watch/interfaces.hpp"

namespace lockstep {
namespace {

// In place, since the lock belongs to the file and not to its name. The folder may have been deleted and made again.
void overwrite(FileDescriptor& file, const std::filesystem::path& path, std::string_view text) {
  if (std::error_code missing; !file || !exists(path, missing)) {
    create_directories(path.parent_path(), missing);
    file = FileDescriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    // `lockstep status` takes the lock for a moment, and so may an earlier job that is dying.
    if (file) flock(file.get(), LOCK_EX);
  }
  if (file && lseek(file.get(), 0, SEEK_SET) == 0 && file.write_all(text))
    std::ignore = ftruncate(file.get(), std::ssize(text));
}

}  // namespace

SupervisorFile::SupervisorFile(const std::filesystem::path& folder, std::string run)
    : path_(folder / kSupervisorLockName), run_(std::move(run)) {}

void SupervisorFile::write(const Json& status) {
  using namespace std::chrono_literals;
  if (write_.valid() && write_.wait_for(0s) != std::future_status::ready) return;
  std::packaged_task<void()> task([file = file_, path = path_,
                                   text = fmt::format("{} 0 {} {}\n{}\n", run_, getpid(), read_host_interfaces().host,
                                                      json_line(status))] { overwrite(*file, path, text); });
  write_ = task.get_future();
  std::thread(std::move(task)).detach();
  write_.wait_for(1s);
}

std::optional<Json> read_supervisor_file(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kSupervisorLockName;
  const std::string last_to_take = run_named_in(folder / kLockName);
  if (!is_locked(path) && !last_to_take.empty() && last_to_take != run_named_in(path)) return {};
  std::ifstream file(path);
  std::string holder;
  std::string line;
  std::getline(std::getline(file, holder), line);
  Json status = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  return status.is_object() ? std::optional(std::move(status)) : std::nullopt;
}

}  // namespace lockstep

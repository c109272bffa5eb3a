#include "checkpoint/folder_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "core/clock.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWorkplacePrefix = ".attempt-";

// The ranks of a job whose mpirun was killed live on for a second or two.
constexpr double kSecondsForTheDying = 3;

struct Holder {
  Attempt attempt;
  std::string pid;
  std::string host;
};

Holder read_holder(const fs::path& lock) {
  Holder holder;
  std::ifstream(lock) >> holder.attempt.run >> holder.attempt.number >> holder.pid >> holder.host;
  return holder;
}

void require(bool succeeded, const fs::path& path) {
  if (!succeeded) throw_error(FailureKind::storage, "cannot write {}: {}", path.string(), errno_text());
}

// Nothing if another process has it. A file system without locks leaves only the fence.
FileDescriptor try_to_lock(const fs::path& lock) {
  FileDescriptor file(open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  require(static_cast<bool>(file), lock);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return {};
  return file;
}

FileDescriptor acquire(const fs::path& lock, const Attempt& attempt) {
  for (const double start = now_seconds();; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    const Holder holder = read_holder(lock);
    if (holder.attempt == attempt) return {};
    if (holder.attempt.run == attempt.run) {
      if (holder.attempt.number > attempt.number)
        refuse("a later attempt has taken over {}", lock.parent_path().string());
      require(unlink(lock.c_str()) == 0 || errno == ENOENT, lock);
    }
    const fs::path supervisors = lock.parent_path() / kSupervisorLockName;
    const Holder supervisor = read_holder(supervisors);
    const bool is_supervised = supervisor.attempt.run != attempt.run && is_locked(supervisors);
    if (FileDescriptor file = is_supervised ? FileDescriptor() : try_to_lock(lock)) return file;
    if (now_seconds() - start > kSecondsForTheDying) {
      const Holder& other = is_supervised && !is_locked(lock) ? supervisor : holder;
      refuse("another job is using {} (process {} on {}); end that one, or choose another --out",
             lock.parent_path().string(), other.pid, other.host);
    }
  }
}

}  // namespace

bool is_locked(const fs::path& file) {
  const FileDescriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  return opened && flock(opened.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

std::string run_named_in(const fs::path& lock) { return read_holder(lock).attempt.run; }

Attempt Attempt::of_this_process() {
  const char* const given = std::getenv(kAttemptVariable);
  Attempt attempt;
  return given != nullptr && std::istringstream(given) >> attempt.run >> attempt.number ? attempt : first();
}

Attempt Attempt::first() {
  std::random_device random;
  return {fmt::format("{:08x}{:08x}", random(), random())};
}

fs::path Attempt::workplace_in(const fs::path& folder) const {
  return folder / fmt::format("{}{}-{}", kWorkplacePrefix, run, number);
}

bool Attempt::was_last_to_take(const fs::path& folder) const {
  return read_holder(folder / kLockName).attempt == *this;
}

std::string holder_of(const fs::path& folder) {
  const Holder holder = read_holder(folder / kLockName);
  return holder.pid + " " + holder.host;
}

FolderLock::FolderLock(const fs::path& folder, const Attempt& attempt, const std::string& host)
    : folder_(folder), attempt_(attempt), host_(host), workplace_(attempt.workplace_in(folder)) {
  take();
}

bool FolderLock::restore() {
  std::error_code shows_in_the_write;
  if (fs::exists(workplace_, shows_in_the_write)) return false;
  if (attempt_.was_last_to_take(folder_)) return fs::create_directory(workplace_, shows_in_the_write);
  if (fs::exists(folder_ / kLockName, shows_in_the_write)) return false;
  take();
  return true;
}

void FolderLock::take() {
  try {
    fs::create_directories(folder_);
    const fs::path lock = folder_ / kLockName;
    file_ = acquire(lock, attempt_);
    if (!file_) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
      // NFS cannot remove a folder in which a leftover rank has a file open, but it does take that file's name away.
      std::error_code in_use;
      const bool is_workplace = entry.path().filename().string().starts_with(kWorkplacePrefix);
      if (is_workplace && entry.path() != workplace_) fs::remove_all(entry.path(), in_use);
    }
    const std::string holder = fmt::format("{} {} {} {}\n", attempt_.run, attempt_.number, getpid(), host_);
    require(ftruncate(file_.get(), 0) == 0 && file_.write_all(holder) && fsync(file_.get()) == 0, lock);
    fs::create_directory(workplace_);
  } catch (const fs::filesystem_error& error) {
    throw_error(FailureKind::storage, "cannot make the folder {}: {}", error.path1().string(), error.code().message());
  }
}

// A job that is failing still has its result to write.
FolderLock::~FolderLock() {
  std::error_code left_for_the_next_attempt;
  if (file_ && std::uncaught_exceptions() == 0) fs::remove(workplace_, left_for_the_next_attempt);
}

}  // namespace lockstep

// Preloaded into an unchanged program, this makes a fault happen at an exact place. Its settings are variables:
//
//   FAULT_COMMAND      a shell command to run once, such as "kill -STOP $PPID"
//   FAULT_AT           where: MPI_Init, MPI_Finalize, after-MPI_Finalize, or part of the name of a function, which
//                      means the first all-reduce below that function
//   FAULT_MPI_VERSION  what MPI says that it is
//   FAULT_SLOW_FILES   the end of the names of files that take most of a second to open
//   FAULT_STUCK_FILES  the same for files that never open
//   FAULT_STUCK_WHILE  a file; while it exists, no checkpoint gets its name
//   FAULT_HIDE_PMIX    the launcher seems to have no PMIx until MPI starts
//   FAULT_NO_THREADS   asking for MPI_THREAD_MULTIPLE aborts
//
// A fault that has happened leaves the file struck.PID, since a function that is renamed would never be met.
// The shim also has ranks sleep where they would spin, so that several stuck jobs can share a small machine.

#include <dlfcn.h>
#include <execinfo.h>
#include <mpi.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

namespace {

const char* place = nullptr;  // Null once the fault has happened.
const char* hidden_namespace = nullptr;
const char* slow_ending = nullptr;
const char* stuck_ending = nullptr;
const char* stuck_while = nullptr;

void require(bool succeeded) {
  if (!succeeded) std::abort();
}

[[gnu::constructor]] void read_settings() {
  require(unsetenv("LD_PRELOAD") == 0);
  place = std::getenv("FAULT_AT");
  slow_ending = std::getenv("FAULT_SLOW_FILES");
  stuck_ending = std::getenv("FAULT_STUCK_FILES");
  stuck_while = std::getenv("FAULT_STUCK_WHILE");
  if (std::getenv("FAULT_HIDE_PMIX") == nullptr) return;
  hidden_namespace = std::getenv("PMIX_NAMESPACE");
  require(unsetenv("PMIX_NAMESPACE") == 0);
}

void strike() {
  place = nullptr;
  require(std::ofstream("struck." + std::to_string(getpid())).good());
  const char* const command = std::getenv("FAULT_COMMAND");
  require(command != nullptr && std::system(command) == 0);  // NOLINT(cert-env33-c): the test's own command.
}

void pass(std::string_view here) {
  if (place != nullptr && here == place) strike();
}

bool is_below(std::string_view function) {
  std::array<void*, 64> frames{};
  const int depth = backtrace(frames.data(), static_cast<int>(frames.size()));
  return std::any_of(frames.begin(), frames.begin() + depth, [&](void* frame) {
    Dl_info found{};
    return dladdr(frame, &found) != 0 && found.dli_sname != nullptr &&
           std::string_view(found.dli_sname).find(function) != std::string_view::npos;
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): the libraries' own
// names.
int sched_yield() noexcept { return usleep(500); }

std::FILE* fopen(const char* path, const char* mode) {
  static const auto real = reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, "fopen"));
  if (slow_ending != nullptr && std::string_view(path).ends_with(slow_ending)) usleep(800'000);
  while (stuck_ending != nullptr && std::string_view(path).ends_with(stuck_ending)) pause();
  return real(path, mode);
}

int rename(const char* from, const char* to) noexcept {
  static const auto real = reinterpret_cast<decltype(&rename)>(dlsym(RTLD_NEXT, "rename"));
  const bool may_stick = stuck_while != nullptr && std::string_view(to).find("checkpoint-") != std::string_view::npos;
  while (may_stick && access(stuck_while, F_OK) == 0) usleep(10'000);
  return real(from, to);
}

// MPI_Init calls setenv, and a getenv beside it reads freed memory. No sanitizer sees into libc to find that.
char* getenv(const char* name) noexcept {
  static const auto real = reinterpret_cast<decltype(&getenv)>(dlsym(RTLD_NEXT, "getenv"));
  std::array<char, 16> thread{};
  require(prctl(PR_GET_NAME, thread.data()) == 0 && std::string_view(thread.data()) != "watchdog");
  return real(name);
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  if (hidden_namespace != nullptr) require(setenv("PMIX_NAMESPACE", hidden_namespace, 1) == 0);
  pass("MPI_Init");
  if (std::getenv("FAULT_NO_THREADS") != nullptr) require(required <= MPI_THREAD_SERIALIZED);
  return PMPI_Init_thread(argc, argv, required, provided);
}

int MPI_Finalize() {
  pass("MPI_Finalize");
  const int status = PMPI_Finalize();
  pass("after-MPI_Finalize");
  return status;
}

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op operation, MPI_Comm communicator) {
  if (place != nullptr && is_below(place)) strike();
  return PMPI_Allreduce(in, out, count, type, operation, communicator);
}

int MPI_Get_library_version(char* text, int* length) {
  const char* const version = std::getenv("FAULT_MPI_VERSION");
  if (version == nullptr) return PMPI_Get_library_version(text, length);
  *length = std::snprintf(text, MPI_MAX_LIBRARY_VERSION_STRING, "%s", version);
  return MPI_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

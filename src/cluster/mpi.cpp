#include "cluster/mpi.hpp"

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include "cluster/echo_error.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

std::vector<std::string> gather(std::string_view text, MPI_Comm communicator, bool to_all) {
  const std::uint64_t own_size = text.size();
  std::vector<std::uint64_t> sizes(size_of(communicator));
  check_mpi(MPI_Allgather(&own_size, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, communicator), "MPI_Allgather");
  std::vector<int> counts;
  std::vector<int> starts;
  std::uint64_t total = 0;
  for (const std::uint64_t size : sizes) {
    if (total + size > std::numeric_limits<int>::max()) refuse("the ranks would gather more than the limit of 2 GiB");
    starts.push_back(static_cast<int>(std::exchange(total, total + size)));
    counts.push_back(static_cast<int>(size));
  }
  const bool receives = to_all || rank_in(communicator) == 0;
  std::string all(receives ? total : 0, '\0');
  const auto count = static_cast<int>(own_size);
  check_mpi(to_all ? MPI_Allgatherv(text.data(), count, MPI_BYTE, all.data(), counts.data(), starts.data(), MPI_BYTE,
                                    communicator)
                   : MPI_Gatherv(text.data(), count, MPI_BYTE, all.data(), counts.data(), starts.data(), MPI_BYTE, 0,
                                 communicator),
            to_all ? "MPI_Allgatherv" : "MPI_Gatherv");
  std::vector<std::string> texts;
  for (std::size_t i = 0; receives && i < sizes.size(); ++i) texts.push_back(all.substr(starts[i], counts[i]));
  return texts;
}

}  // namespace

void throw_mpi_error(int status, const char* call) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  const bool known = MPI_Error_string(status, text.data(), &length) == MPI_SUCCESS;
  throw EchoError(FailureKind::internal,
                  fmt::format("{} failed with error {}: {}", call, status, known ? text.data() : "unknown"));
}

Communicator duplicate(MPI_Comm communicator) {
  MPI_Comm copy = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(communicator, &copy), "MPI_Comm_dup");
  Communicator owned(copy);
  check_mpi(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  return owned;
}

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  check_mpi(MPI_Comm_rank(communicator, &rank), "MPI_Comm_rank");
  return rank;
}

int size_of(MPI_Comm communicator) {
  int size = 0;
  check_mpi(MPI_Comm_size(communicator, &size), "MPI_Comm_size");
  return size;
}

std::vector<std::string> all_gather_texts(std::string_view text, MPI_Comm communicator) {
  return gather(text, communicator, /*to_all=*/true);
}

std::vector<std::string> gather_texts(std::string_view text, MPI_Comm communicator) {
  return gather(text, communicator, /*to_all=*/false);
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  return {text.data(), std::strcspn(text.data(), ",\n")};
}

MpiSettings::MpiSettings() {
  int thread_level = 0;
  check_mpi(MPI_T_init_thread(MPI_THREAD_SERIALIZED, &thread_level), "MPI_T_init_thread");
}

MpiSettings::~MpiSettings() {
  if (MPI_T_finalize() != MPI_SUCCESS) std::terminate();
}

std::optional<std::string> MpiSettings::text(const char* name) const {
  int index = 0;
  if (MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS) return {};
  MPI_T_cvar_handle handle = MPI_T_CVAR_HANDLE_NULL;
  int capacity = 0;
  check_mpi(MPI_T_cvar_handle_alloc(index, nullptr, &handle, &capacity), "MPI_T_cvar_handle_alloc");
  const MpiHandle<MPI_T_cvar_handle, MPI_T_cvar_handle_free> owner(handle);
  std::vector<char> value(capacity + 1);
  check_mpi(MPI_T_cvar_read(handle, value.data()), "MPI_T_cvar_read");
  return value.data();
}

}  // namespace lockstep

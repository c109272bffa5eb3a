#pragma once

#include <mpi.h>

#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

/// MPI refused a call. Often that is only the echo of a peer's death.
[[noreturn]] void throw_mpi_error(int status, const char* call);

inline void check_mpi(int status, const char* call) {
  if (status != MPI_SUCCESS) throw_mpi_error(status, call);
}

/// Owns an MPI handle. Freeing one may wait for other ranks, so a rank that is failing lets it leak instead.
template <class Handle, int (*Free)(Handle*)>
class MpiHandle {
 public:
  MpiHandle() = default;
  explicit MpiHandle(Handle handle) : handle_(handle), owned_(true) {}
  MpiHandle(MpiHandle&& other) noexcept : handle_(other.handle_), owned_(std::exchange(other.owned_, false)) {}
  MpiHandle& operator=(MpiHandle&& other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(owned_, other.owned_);
    return *this;
  }
  ~MpiHandle() {
    if (owned_ && std::uncaught_exceptions() == 0 && Free(&handle_) != MPI_SUCCESS) std::terminate();
  }

  Handle get() const { return handle_; }

 private:
  Handle handle_{};
  bool owned_ = false;
};

using Communicator = MpiHandle<MPI_Comm, MPI_Comm_free>;
using MpiWindow = MpiHandle<MPI_Win, MPI_Win_free>;
using MpiOperation = MpiHandle<MPI_Op, MPI_Op_free>;

/// Collective over `communicator`. The copy returns errors instead of aborting.
Communicator duplicate(MPI_Comm communicator);

int rank_in(MPI_Comm communicator);
int size_of(MPI_Comm communicator);

/// Each rank's `text`, of any size: on all ranks, or on rank 0 alone. Blocks.
std::vector<std::string> all_gather_texts(std::string_view text, MPI_Comm communicator);
std::vector<std::string> gather_texts(std::string_view text, MPI_Comm communicator);

/// "Open MPI v4.1.4". It may be called before MPI starts.
std::string mpi_version();

/// Reads MPI's settings, wherever the user has made them. Before MPI_Init, it takes as long as that does.
class MpiSettings {
 public:
  MpiSettings();
  MpiSettings(const MpiSettings&) = delete;
  MpiSettings& operator=(const MpiSettings&) = delete;
  ~MpiSettings();

  /// Nothing if this MPI has no such setting.
  std::optional<std::string> text(const char* name) const;
};

}  // namespace lockstep

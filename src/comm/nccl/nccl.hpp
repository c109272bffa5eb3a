#pragma once

// All that the rest of lockstep sees of NCCL. The library is loaded on first use, so a host without it still runs.

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backend/backend.hpp"
#include "comm/collective.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Empty if this process can use NCCL. Only then may it call the functions below.
std::string why_no_nccl();

/// "2.28.9"
std::string nccl_version();

/// Empty unless that version is known to fail lockstep, whose communicator must not block if it is to be aborted.
inline std::string known_fault_of_nccl(std::string_view version) {
  if (!version.starts_with("2.26.")) return "";
  return "NCCL " + std::string(version) + " can hang in its non-blocking mode; install 2.27 or later";
}

/// NCCL on a stream of its own, beside a back end that has `streams`. No two ranks may share a device.
std::unique_ptr<Collective> make_nccl_collective(Job& job, Backend& backend);

/// Where the ranks of a new communicator meet. It serves once, and only while the process that made it lives.
using NcclId = std::array<char, 128>;

/// Rank 0 makes one, and MPI hands it to all.
NcclId share_nccl_id(Job& job);

/// Joins, calls `joined`, and sums on the current device's default stream, polling for errors until `stream_is_idle`.
/// Nothing watches it and nothing is freed, so it is for a process that another one holds to a deadline.
void try_lone_nccl_sum(const NcclId& id, int rank, int ranks, std::span<float> values,
                       const std::function<void()>& joined, const std::function<bool()>& stream_is_idle);

}  // namespace lockstep

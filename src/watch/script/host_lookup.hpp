#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// A host's IPv4 address, in the host's byte order. It may block for long.
std::optional<std::uint32_t> resolve_host(const std::string& name);

/// Whether MPI has connected this process to its launcher's PMIx.
bool mpi_has_pmix();

/// Each rank's host in the namespace `job`, as that connection knows it, or none. It only reads: a connection of our
/// own, or a request to the launcher, could change how MPI starts and ends. MPI must not be ending meanwhile.
std::vector<std::string> hosts_from_mpis_pmix(const std::string& job, int ranks);

}  // namespace lockstep

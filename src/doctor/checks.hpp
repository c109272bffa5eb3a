#pragma once

// Each check is a pure function from what was gathered to findings, so all ranks reach the same ones.

#include "doctor/finding.hpp"

namespace lockstep {

Findings check_roll_call(const Survey& survey);
Findings check_versions(const Survey& survey);
Findings check_cores(const Survey& survey);
Findings check_shared_memory(const Survey& survey);
Findings check_rdma(const Survey& survey);

/// Whether MPI can connect over the interfaces that it will use.
Findings check_interfaces(const Survey& survey);
/// Whether the watchdog's datagrams get through.
Findings check_heartbeats(const Survey& survey);
Findings check_packet_sizes(const Survey& survey);

Findings check_gpus(const Survey& survey);
Findings check_iommu(const Survey& survey);
Findings check_acs(const Survey& survey);

Findings check_links(std::span<const Link> links, const Survey& survey);

}  // namespace lockstep

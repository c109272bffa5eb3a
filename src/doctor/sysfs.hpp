#pragma once

// Each reader takes the folder where sysfs is mounted. What is missing there counts as absent, never as an error.

#include <filesystem>

#include "doctor/facts.hpp"

namespace lockstep {

int count_cores(const std::filesystem::path& sys);
std::vector<RdmaPort> read_rdma_ports(const std::filesystem::path& sys);
Iommu read_iommu(const std::filesystem::path& sys);
Acs read_acs(const std::filesystem::path& sys);

}  // namespace lockstep

#include "doctor/sysfs.hpp"

#include <linux/pci_regs.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "core/text.hpp"

namespace lockstep {
namespace {

using Path = std::filesystem::path;

std::set<Path> entries_of(const Path& folder) {
  std::set<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.insert(entry->path());
  }
  return entries;
}

std::string bytes_in(const Path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

std::string line_in(const Path& file) { return std::string(trim(split(bytes_in(file), '\n').front())); }

std::uint32_t register_at(const std::string& config, std::size_t offset) {
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < 4 && offset + i < config.size(); ++i) {
    value |= std::uint32_t{static_cast<unsigned char>(config[offset + i])} << (8 * i);
  }
  return value;
}

bool redirects(const std::string& config) {
  std::size_t offset = PCI_CFG_SPACE_SIZE;
  // The capabilities are a linked list, which a faulty device may close into a loop.
  for (int steps = 0; offset >= PCI_CFG_SPACE_SIZE && steps < PCI_CFG_SPACE_EXP_SIZE / 8; ++steps) {
    const std::uint32_t header = register_at(config, offset);
    if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS) {
      return (register_at(config, offset + PCI_ACS_CTRL) & (PCI_ACS_RR | PCI_ACS_CR)) != 0;
    }
    offset = PCI_EXT_CAP_NEXT(header);
  }
  return false;
}

}  // namespace

int count_cores(const Path& sys) {
  std::set<std::string> cores;
  for (const Path& cpu : entries_of(sys / "devices/system/cpu")) {
    cores.insert(line_in(cpu / "topology/thread_siblings_list"));
  }
  cores.erase("");
  return static_cast<int>(cores.size());
}

std::vector<RdmaPort> read_rdma_ports(const Path& sys) {
  std::vector<RdmaPort> ports;
  for (const Path& device : entries_of(sys / "class/infiniband")) {
    for (const Path& port : entries_of(device / "ports")) {
      const std::string state = line_in(port / "state");  // "4: ACTIVE"
      ports.push_back({device.filename().string() + ":" + port.filename().string(),
                       std::string(split(state, ':').back()), line_in(port / "link_layer"), line_in(port / "rate")});
    }
  }
  return ports;
}

Iommu read_iommu(const Path& sys) {
  Iommu state = Iommu::off;
  for (const Path& group : entries_of(sys / "kernel/iommu_groups")) {
    const std::string type = line_in(group / "type");
    if (type.starts_with("DMA")) return Iommu::translating;
    state = std::max(state, type == "identity" ? Iommu::passthrough : Iommu::unknown);
  }
  return state;
}

Acs read_acs(const Path& sys) {
  constexpr std::string_view kBridgeClass = "0x0604";
  Acs acs;
  for (const Path& device : entries_of(sys / "bus/pci/devices")) {
    if (!line_in(device / "class").starts_with(kBridgeClass)) continue;
    const std::string config = bytes_in(device / "config");
    // All but root get only the first 64 bytes.
    if (config.size() < PCI_CFG_SPACE_SIZE) ++acs.unreadable_bridges;
    if (redirects(config)) acs.redirecting_bridges.push_back(device.filename().string());
  }
  return acs;
}

}  // namespace lockstep

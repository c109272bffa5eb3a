#pragma once

// What the doctor gathers. The checks are pure functions of these.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "watch/interfaces.hpp"

namespace lockstep {

struct Gpu {
  std::string name;
  std::string bus_id;
  std::vector<int> unreachable_peers;  ///< The rank's other GPUs whose memory this one cannot access.
  std::string uuid;                    ///< MIG instances of one GPU differ in this alone.
};

/// The GPUs as one rank sees them.
struct GpuView {
  int driver_version = 0;  ///< 12040 for CUDA 12.4, and 0 without a driver.
  std::string error;       ///< Why the driver cannot be used.
  std::string visibility;  ///< "CUDA_VISIBLE_DEVICES=0,1", or empty if that is not set.
  std::vector<Gpu> gpus;
};

struct RankFacts {
  HostInterfaces place;
  std::string build;
  std::string mpi;
  std::vector<int> cores;
  GpuView gpu_view;
};

struct RdmaPort {
  std::string name;  ///< "mlx5_0:1"
  std::string state;
  std::string link_layer;
  std::string rate;

  bool active() const { return state == "ACTIVE"; }
};

enum class Iommu { off, passthrough, translating, unknown };

/// PCIe's Access Control Services, which can send traffic between two devices round by the CPU.
struct Acs {
  std::vector<std::string> redirecting_bridges;
  int unreadable_bridges = 0;
};

/// Where a host answers probes. Only who sends the `question` gets the `answer`.
struct ProbeContact {
  using Secret = std::array<std::uint64_t, 2>;
  std::uint16_t tcp_port = 0;
  std::uint16_t udp_port = 0;
  Secret question{};
  Secret answer{};
};

/// What a host's first rank finds out for all of them.
struct HostFacts {
  int cores = 0;           ///< Physical; 0 if unknown.
  double quota_cores = 0;  ///< 0 for no quota.
  std::uint64_t shm_free_bytes = 0;
  std::string tcp_include;  ///< Open MPI's btl_tcp_if_include.
  std::string tcp_exclude;
  std::vector<RdmaPort> rdma_ports;
  Iommu iommu = Iommu::off;
  Acs acs;
  ProbeContact contact;

  bool has_active_rdma() const { return std::ranges::any_of(rdma_ports, &RdmaPort::active); }
};

/// One host's try at one address of another. Hosts go by their place in the survey.
struct Probe {
  int from = 0;
  int to = 0;
  std::uint32_t address = 0;
  bool tcp = false;
  bool udp = false;
  bool large = false;  ///< TCP in segments of the full size.
  int mtu = 0;         ///< Of the route there.
};

/// One direction between two hosts, through MPI.
struct Link {
  int from = 0;
  int to = 0;
  double latency_seconds = 0;
  double bytes_per_second = 0;
};

struct SurveyedHost {
  HostInterfaces place;
  std::vector<int> ranks;
  HostFacts facts;

  const std::string& name() const { return place.host; }
};

/// The whole job. It is the same on every rank.
struct Survey {
  std::vector<RankFacts> ranks;
  std::vector<SurveyedHost> hosts;  ///< In the order of their first ranks.
  std::vector<Probe> probes;

  /// Its place in `hosts`. MPI may group the ranks into hosts otherwise.
  int host_of(int rank) const {
    const auto has_rank = [&](const SurveyedHost& host) { return std::ranges::count(host.ranks, rank) > 0; };
    return static_cast<int>(std::ranges::find_if(hosts, has_rank) - hosts.begin());
  }
};

/// As text without zero bytes, for `RankFacts`, `HostFacts`, and vectors of `Probe` and `Link`.
template <class Facts>
std::string pack(const Facts& facts);
template <class Facts>
Facts unpack(const std::string& text);

}  // namespace lockstep

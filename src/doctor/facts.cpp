#include "doctor/facts.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interface, name, address, mask)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HostInterfaces, host, interfaces)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, name, bus_id, unreachable_peers, uuid)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuView, driver_version, error, visibility, gpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFacts, place, build, mpi, cores, gpu_view)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RdmaPort, name, state, link_layer, rate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Acs, redirecting_bridges, unreadable_bridges)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeContact, tcp_port, udp_port, question, answer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HostFacts, cores, quota_cores, shm_free_bytes, tcp_include, tcp_exclude, rdma_ports,
                                   iommu, acs, contact)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probe, from, to, address, tcp, udp, large, mtu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Link, from, to, latency_seconds, bytes_per_second)

template <class Facts>
std::string pack(const Facts& facts) {
  return nlohmann::json(facts).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

template <class Facts>
Facts unpack(const std::string& text) {
  try {
    return nlohmann::json::parse(text).get<Facts>();
  } catch (const nlohmann::json::exception&) {
    throw_error(FailureKind::mismatch, "the ranks run different versions of lockstep; install the same on every host");
  }
}

template std::string pack(const RankFacts&);
template std::string pack(const HostFacts&);
template std::string pack(const std::vector<Probe>&);
template std::string pack(const std::vector<Link>&);
template RankFacts unpack(const std::string&);
template HostFacts unpack(const std::string&);
template std::vector<Probe> unpack(const std::string&);
template std::vector<Link> unpack(const std::string&);

}  // namespace lockstep

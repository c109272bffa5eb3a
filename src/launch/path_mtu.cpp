#include "launch/path_mtu.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "core/file_descriptor.hpp"

namespace lockstep {
namespace {

constexpr int kEthernetMtu = 1500;

// A host answers a datagram to a closed port through ICMP, which shows as an error on the socket.
bool is_answered(const FileDescriptor& connected, int packet_bytes) {
  constexpr int kHeaderBytes = 28;  // IPv4's and UDP's.
  constexpr int kWaitMs = 500;
  const std::vector<char> payload(packet_bytes - kHeaderBytes);
  pollfd answer{connected.get(), POLLIN};
  for (int tries = 0; tries < 2; ++tries) {
    if (send(connected.get(), payload.data(), payload.size(), 0) < 0 || poll(&answer, 1, kWaitMs) > 0) return true;
  }
  return false;
}

}  // namespace

std::optional<int> find_mtu_that_fails(const std::string& host) {
  constexpr const char* kTraceroutePort = "33434";
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), kTraceroutePort, &wanted, &found) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  const FileDescriptor udp(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  int mtu = 0;
  socklen_t size = sizeof mtu;
  if (!udp || connect(udp.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      getsockopt(udp.get(), IPPROTO_IP, IP_MTU, &mtu, &size) != 0 || mtu <= kEthernetMtu)
    return {};
  constexpr int kMaxPacketBytes = 65535;  // The loopback has one more.
  if (is_answered(udp, std::min(mtu, kMaxPacketBytes)) || !is_answered(udp, kEthernetMtu)) return {};
  int error = 0;
  size = sizeof error;
  const bool is_from_host = getsockopt(udp.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error == ECONNREFUSED;
  return is_from_host ? std::optional(mtu) : std::nullopt;
}

}  // namespace lockstep

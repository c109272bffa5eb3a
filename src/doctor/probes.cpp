#include "doctor/probes.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>

#include "core/clock.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr double kResendSeconds = 0.2;
constexpr std::size_t kMaxCallers = 256;

/// Both the question and the answer. It is small enough to arrive whole by TCP too.
struct Packet {
  ProbeContact::Secret secret{};
  std::uint64_t probe = 0;
};

struct Endpoint {
  Endpoint(std::uint32_t ip, std::uint16_t port)
      : address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr{htonl(ip)}} {}
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&address); }

  sockaddr_in address;
  socklen_t size = sizeof address;
};

FileDescriptor open_socket(int type) {
  FileDescriptor opened(socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  require_call(static_cast<bool>(opened), "open a socket for the probes");
  return opened;
}

std::uint16_t bind_to_free_port(const FileDescriptor& socket, std::uint32_t address) {
  Endpoint own(address, 0);
  require_call(bind(socket.get(), own.get(), own.size) == 0 && getsockname(socket.get(), own.get(), &own.size) == 0,
               "bind a socket for the probes");
  return ntohs(own.address.sin_port);
}

// A connected socket needs no `peer`. A packet that cannot be sent shows as a probe that nobody answered.
bool send_packet(int socket, const Packet& packet, Endpoint* peer = nullptr) {
  return sendto(socket, &packet, sizeof packet, MSG_NOSIGNAL, peer ? peer->get() : nullptr, peer ? peer->size : 0) ==
         sizeof packet;
}

std::optional<Packet> receive_packet(int socket, Endpoint* peer = nullptr) {
  Packet packet;
  const ssize_t size =
      recvfrom(socket, &packet, sizeof packet, 0, peer ? peer->get() : nullptr, peer ? &peer->size : nullptr);
  return size == sizeof packet ? std::optional(packet) : std::nullopt;
}

class Prober {
 public:
  Prober(std::span<Probe> probes, std::span<const SurveyedHost> hosts) : probes_(probes), hosts_(hosts) {
    // The second stream of each probe has its question at the head of a large segment.
    for (std::size_t i = 0; i < 2 * probes.size(); ++i) {
      const Probe& probe = probes[i % probes.size()];
      const int socket = streams_.emplace_back(open_socket(SOCK_STREAM)).get();
      Endpoint peer(probe.address, contact_of(probe).tcp_port);
      const bool under_way = connect(socket, peer.get(), peer.size) == 0 || errno == EINPROGRESS;
      waits_.push_back({under_way ? socket : -1, POLLOUT});
    }
    waits_.push_back({datagrams_.get(), POLLIN});
  }

  bool finished() const {
    return std::ranges::all_of(probes_, &Probe::udp) &&
           std::all_of(waits_.begin(), waits_.end() - 1, [](const pollfd& wait) { return wait.fd < 0; });
  }

  void send_datagrams() {
    for (std::size_t i = 0; i < probes_.size(); ++i) {
      Endpoint peer(probes_[i].address, contact_of(probes_[i]).udp_port);
      if (!probes_[i].udp) send_packet(datagrams_.get(), question(i), &peer);
    }
  }

  void listen_briefly() {
    if (poll(waits_.data(), waits_.size(), kPollMilliseconds) <= 0) return;
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (waits_[i].revents != 0) advance_stream(i);
      const std::optional<Packet> packet = receive_packet(datagrams_.get());
      if (is_answer(packet)) probes_[packet->probe].udp = true;
    }
  }

 private:
  const ProbeContact& contact_of(const Probe& probe) const { return hosts_[probe.to].facts.contact; }
  Packet question(std::size_t i) const { return {contact_of(probes_[i]).question, i}; }

  bool is_answer(const std::optional<Packet>& packet) const {
    return packet && packet->probe < probes_.size() && packet->secret == contact_of(probes_[packet->probe]).answer;
  }

  void advance_stream(std::size_t i) {
    pollfd& wait = waits_[i];
    Probe& probe = probes_[i % probes_.size()];
    const bool is_large = i >= probes_.size();
    if (wait.events == POLLOUT) {
      socklen_t size = sizeof probe.mtu;
      const Packet packet = question(i % probes_.size());
      std::string bytes(reinterpret_cast<const char*>(&packet), sizeof packet);
      // Just one segment: a longer write may cross virtual links in one piece, whatever their MTU.
      int segment = 0;
      if (is_large && getsockopt(wait.fd, IPPROTO_TCP, TCP_MAXSEG, &segment, &size) == 0) bytes.resize(segment);
      const bool is_sent = getsockopt(wait.fd, IPPROTO_IP, IP_MTU, &probe.mtu, &size) == 0 &&
                           send(wait.fd, bytes.data(), bytes.size(), MSG_NOSIGNAL) > 0;
      wait = {is_sent ? wait.fd : -1, POLLIN};
      return;
    }
    (is_large ? probe.large : probe.tcp) = is_answer(receive_packet(wait.fd));
    wait.fd = -1;
  }

  std::span<Probe> probes_;
  std::span<const SurveyedHost> hosts_;
  FileDescriptor datagrams_ = open_socket(SOCK_DGRAM);
  std::vector<FileDescriptor> streams_;
  std::vector<pollfd> waits_;  ///< One for each stream, and then the datagrams'.
};

}  // namespace

ProbeResponder::ProbeResponder(std::uint32_t address)
    : listener_(open_socket(SOCK_STREAM)), datagrams_(open_socket(SOCK_DGRAM)) {
  contact_.tcp_port = bind_to_free_port(listener_, address);
  contact_.udp_port = bind_to_free_port(datagrams_, address);
  require_call(listen(listener_.get(), SOMAXCONN) == 0, "listen for probes");
  for (auto* secret : {&contact_.question, &contact_.answer})
    require_call(getentropy(secret, sizeof *secret) == 0, "draw a secret for the probes");
  thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

void ProbeResponder::serve(const std::stop_token& stop) const {
  std::vector<FileDescriptor> callers;
  while (!stop.stop_requested()) {
    std::vector<pollfd> waits{{listener_.get(), POLLIN}, {datagrams_.get(), POLLIN}};
    for (const FileDescriptor& caller : callers) waits.push_back({caller.get(), POLLIN});
    if (poll(waits.data(), waits.size(), kPollMilliseconds) <= 0) continue;
    if (waits[1].revents != 0) answer(datagrams_.get());
    for (std::size_t i = callers.size(); i-- > 0;) {
      if (waits[2 + i].revents == 0) continue;
      answer(callers[i].get());
      callers.erase(callers.begin() + static_cast<std::ptrdiff_t>(i));
    }
    if (waits[0].revents == 0) continue;
    FileDescriptor caller(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (caller) callers.push_back(std::move(caller));
    // Callers who say nothing must not use up the process's descriptors.
    if (callers.size() > kMaxCallers) callers.erase(callers.begin());
  }
}

void ProbeResponder::answer(int socket) const {
  Endpoint source(0, 0);
  Endpoint* const peer = socket == datagrams_.get() ? &source : nullptr;
  const std::optional<Packet> packet = receive_packet(socket, peer);
  if (packet && packet->secret == contact_.question) send_packet(socket, {contact_.answer, packet->probe}, peer);
}

void run_probes(std::span<Probe> probes, std::span<const SurveyedHost> hosts, double seconds, Monitor& monitor) {
  Prober prober(probes, hosts);
  // Counted in rounds, so that a process that was suspended does not give up without having listened.
  for (int round = 0; round * kResendSeconds < seconds && !prober.finished(); ++round) {
    prober.send_datagrams();
    const double end = now_seconds() + kResendSeconds;
    while (now_seconds() < end && !prober.finished()) prober.listen_briefly();
    monitor.progress();
  }
}

}  // namespace lockstep

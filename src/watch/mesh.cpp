#include "watch/mesh.hpp"

#include <arpa/inet.h>
#include <linux/errqueue.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "core/clock.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxEndpoints = 4;
constexpr std::size_t kMaxTextBytes = 12000;
constexpr std::size_t kMaxDatagramBytes = 65507;  // Of UDP. _native.py keeps a state short enough to fit.
constexpr double kSecondsBetweenEchoes = 0.5;
constexpr double kSecondsToEcho = 0.08;
constexpr int kReceiveBufferBytes = 4 << 20;  // The kernel grants as much of it as it allows.

// Another build's messages may have another layout. They are dropped, and the comparison of builds says why.
constexpr std::uint32_t kProtocol = 0x04000000 + sizeof(Status);

/// An answer continues with a `Status`, the message, the stack, and a script's state.
struct Header {
  std::uint32_t protocol = kProtocol;
  std::int32_t sender = 0;
  Token receiver_token{};
  Token sender_token{};  ///< So that a rank can be answered before the launcher has introduced it.
  std::int32_t number = 0;
  float seconds = 0;
  std::uint32_t subject = 0;
  std::uint16_t message_bytes = 0;
  std::uint16_t stack_bytes = 0;
  std::uint16_t udp_port = 0;
  std::uint16_t tcp_port = 0;
  std::uint8_t wants_echo = 0;
  std::uint8_t is_echo = 0;  ///< And nothing else.
};

template <class T>
void append_bytes(std::string& datagram, const T& value) {
  datagram.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
bool take_bytes(std::string_view& datagram, T& value) {
  if (datagram.size() < sizeof value) return false;
  std::memcpy(&value, datagram.data(), sizeof value);
  datagram.remove_prefix(sizeof value);
  return true;
}

std::string encode(const Message& message, const Token& receiver_token, const Contact& sender, bool wants_echo) {
  const std::string text = message.reply ? message.reply->message.substr(0, kMaxTextBytes) : "";
  const std::string stack = message.reply ? message.reply->stack.substr(0, kMaxTextBytes) : "";
  std::string datagram;
  append_bytes(datagram,
               Header{kProtocol, message.sender, receiver_token, sender.token, message.number, message.seconds,
                      static_cast<std::uint32_t>(message.subject), static_cast<std::uint16_t>(text.size()),
                      static_cast<std::uint16_t>(stack.size()), sender.port, sender.tcp_port, wants_echo});
  if (!message.reply) return datagram;
  append_bytes(datagram, message.reply->status);
  return datagram + text + stack + message.reply->script;
}

std::optional<Message> decode(const Header& header, std::string_view rest, int ranks) {
  Message message{static_cast<Subject>(header.subject), header.sender, header.number, header.seconds};
  const std::size_t text_bytes = std::size_t{header.message_bytes} + header.stack_bytes;
  Status status;
  if (!take_bytes(rest, status) || text_bytes > rest.size()) return message;
  const auto is_no_rank = [&](const Unreached& one) { return one.rank < 0 || one.rank >= ranks; };
  if (std::ranges::any_of(status.unreached, is_no_rank)) return {};
  message.reply = {status, std::string(rest.substr(0, header.message_bytes)),
                   std::string(rest.substr(header.message_bytes, header.stack_bytes)),
                   std::string(rest.substr(text_bytes))};
  return message;
}

sockaddr_in socket_address(std::uint32_t address, std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr{htonl(address)}};
}

}  // namespace

Mesh::Mesh(int ranks, bool one_host, std::optional<ListedPort> listed)
    : is_listed_(listed.has_value()), own_{read_host_interfaces(), getpid()}, peers_(ranks) {
  if (ranks == 1) return;
  socket_ = FileDescriptor(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_in address = socket_address(one_host ? INADDR_LOOPBACK : INADDR_ANY, listed ? listed->port : 0);
  auto* const any_address = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const bool is_open =
      socket_ && bind(socket_.get(), any_address, size) == 0 && getsockname(socket_.get(), any_address, &size) == 0 &&
      setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &kReceiveBufferBytes, sizeof kReceiveBufferBytes) == 0;
  require_call(is_open && getentropy(&own_.token, sizeof own_.token) == 0, "open the watchdog's socket");
  own_.port = ntohs(address.sin_port);
  if (listed) own_.token = {listed->job, 0};
  if (!one_host && !listed) own_.tcp_port = tcp_fallback_.emplace(kMaxDatagramBytes).port();
}

void Mesh::track_refusals() {
  const int on = 1;
  tracks_refusals_ = socket_ && setsockopt(socket_.get(), IPPROTO_IP, IP_RECVERR, &on, sizeof on) == 0;
}

void Mesh::list(int rank, std::uint32_t address, std::uint16_t port) {
  const std::lock_guard lock(mutex_);
  peers_[rank] = {.token = own_.token, .endpoints{{address, port}}};
}

bool Mesh::is_refused_by(int rank) const {
  const std::lock_guard lock(mutex_);
  return !peers_[rank].endpoints.empty() && std::ranges::all_of(peers_[rank].endpoints, &Endpoint::is_refused);
}

void Mesh::read_refusals() {
  for (;;) {
    sockaddr_in destination{};
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr queued{.msg_name = &destination,
                  .msg_namelen = sizeof destination,
                  .msg_control = control.data(),
                  .msg_controllen = control.size()};
    if (recvmsg(socket_.get(), &queued, MSG_ERRQUEUE) < 0) return;
    sock_extended_err error{};
    if (const cmsghdr* const entry = CMSG_FIRSTHDR(&queued)) std::memcpy(&error, CMSG_DATA(entry), sizeof error);
    if (error.ee_errno != ECONNREFUSED) continue;
    for (Peer& peer : peers_) {
      const auto found =
          std::ranges::find(peer.endpoints, Endpoint{ntohl(destination.sin_addr.s_addr), ntohs(destination.sin_port)});
      if (found != peer.endpoints.end()) found->is_refused = true;
    }
  }
}

void Mesh::introduce(int rank, const Contact& contact) {
  Peer peer{contact, contact.token, contact.tcp_port};
  for (const std::uint32_t address : addresses_to_reach(contact.place, own_.place)) {
    if (peer.endpoints.size() < kMaxEndpoints) peer.endpoints.push_back({address, contact.port});
  }
  const std::lock_guard lock(mutex_);
  // A store may still hold the contact from before a restart.
  if (!peers_[rank].contact || peers_[rank].contact->token != contact.token) peers_[rank] = std::move(peer);
}

std::optional<Contact> Mesh::contact_of(int rank) const {
  const std::lock_guard lock(mutex_);
  return peers_[rank].contact;
}

void Mesh::add_sources(std::vector<pollfd>& sources) const {
  const std::lock_guard lock(mutex_);
  sources.push_back({socket_.get(), POLLIN});
  if (tcp_fallback_) tcp_fallback_->add_sources(sources);
}

// One that cannot be sent is one more that is lost, which the protocol allows for.
void Mesh::send_datagram(const Endpoint& endpoint, const std::string& datagram) const {
  const sockaddr_in address = socket_address(endpoint.address, endpoint.port);
  const auto attempt = [&] {
    return sendto(socket_.get(), datagram.data(), datagram.size(), 0, reinterpret_cast<const sockaddr*>(&address),
                  sizeof address) >= 0;
  };
  if (!attempt() && tracks_refusals_) attempt();  // The error may have been that of an earlier datagram.
}

bool Mesh::send(int rank, const Message& message) {
  const std::lock_guard lock(mutex_);
  const Peer& peer = peers_[rank];
  const double now = now_seconds();
  for (const Endpoint& endpoint : peer.endpoints) {
    Route& route = routes_[endpoint.address];
    const bool wants_echo =
        tcp_fallback_ && endpoint.address != INADDR_LOOPBACK && now - route.echoed_at > kSecondsBetweenEchoes;
    const std::string datagram = encode(message, peer.token, own_, wants_echo);
    send_datagram(endpoint, datagram);
    if (!wants_echo) continue;
    route.unechoed_since = route.unechoed_since.value_or(now);
    if (now - *route.unechoed_since >= kSecondsToEcho)
      tcp_fallback_->send(socket_address(endpoint.address, peer.tcp_port), datagram);
  }
  return peer.contact.has_value();
}

std::optional<Message> Mesh::receive() {
  constexpr int kMaxDropped = 256;  // Lest a flood keep the watchdog from its ticks.
  const std::lock_guard lock(mutex_);
  if (tracks_refusals_) read_refusals();
  std::array<char, kMaxDatagramBytes> buffer;
  for (int dropped = 0; dropped < kMaxDropped; ++dropped) {
    sockaddr_in source{};
    socklen_t source_size = sizeof source;
    const ssize_t size =
        recvfrom(socket_.get(), buffer.data(), buffer.size(), 0, reinterpret_cast<sockaddr*>(&source), &source_size);
    std::optional<Message> message;
    if (size >= 0) {
      message = accept({buffer.data(), static_cast<std::size_t>(size)}, ntohl(source.sin_addr.s_addr), false);
    } else if (const std::optional<TcpFallback::Delivery> delivery =
                   tcp_fallback_ ? tcp_fallback_->receive() : std::nullopt) {
      message = accept(delivery->datagram, ntohl(delivery->source.s_addr), true);
    } else {
      break;
    }
    if (message) return message;
  }
  return {};
}

std::optional<Message> Mesh::accept(std::string_view datagram, std::uint32_t address, bool came_by_tcp) {
  Header header;
  if (!take_bytes(datagram, header) || header.protocol != kProtocol || header.receiver_token != own_.token ||
      header.sender < 0 || header.sender >= std::ssize(peers_)) {
    return {};
  }
  Peer& peer = peers_[header.sender];
  for (Endpoint& endpoint : peer.endpoints) endpoint.is_refused = endpoint.is_refused && header.is_echo != 0;
  if (is_listed_) return decode(header, datagram, static_cast<int>(peers_.size()));
  Route& route = routes_[address];
  if (header.is_echo != 0) {
    route = {now_seconds()};
    return {};
  }
  peer.token = header.sender_token;
  peer.tcp_port = header.tcp_port;
  const Endpoint endpoint{address, header.udp_port};
  if (peer.endpoints.size() <= kMaxEndpoints && std::ranges::count(peer.endpoints, endpoint) == 0) {
    peer.endpoints.push_back(endpoint);
  }
  if (came_by_tcp) {
    route = {.unechoed_since = route.unechoed_since.value_or(now_seconds() - kSecondsToEcho)};
  } else if (header.wants_echo != 0) {
    std::string echo;
    append_bytes(echo, Header{.receiver_token = header.sender_token, .is_echo = 1});
    send_datagram(endpoint, echo);
  }
  return decode(header, datagram, static_cast<int>(peers_.size()));
}

std::vector<std::uint32_t> addresses_to_reach(const HostInterfaces& peer, const HostInterfaces& own) {
  if (peer == own) return {INADDR_LOOPBACK};
  std::vector<std::uint32_t> near;
  std::vector<std::uint32_t> far;
  for (const Interface& theirs : peer.interfaces) {
    if (std::ranges::count(own.interfaces, theirs.address, &Interface::address) > 0) continue;
    const auto on_subnet = [&](const Interface& ours) { return ours.shares_subnet(theirs); };
    (std::ranges::any_of(own.interfaces, on_subnet) ? near : far).push_back(theirs.address);
  }
  if (!near.empty()) return near;
  // With no address of its own, the peer is a container on this host's network.
  return far.empty() ? std::vector<std::uint32_t>{INADDR_LOOPBACK} : far;
}

}  // namespace lockstep

#pragma once

#include <netinet/in.h>
#include <poll.h>

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "watch/listener.hpp"

namespace lockstep {

/// Carries datagrams over TCP, where a firewall stops UDP. Each has a connection of its own, so that it may be lost
/// like any datagram, and none waits behind another. Nothing blocks.
class TcpFallback {
 public:
  struct Delivery {
    std::string datagram;
    in_addr source{};
  };

  explicit TcpFallback(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  std::uint16_t port() const { return listener_.port; }

  void send(const sockaddr_in& address, std::string datagram);

  /// Also moves on what is being sent.
  std::optional<Delivery> receive();

  void add_sources(std::vector<pollfd>& sources) const;

 private:
  struct Connection {
    FileDescriptor socket;
    Delivery delivery;
    double deadline;
  };

  void add(std::list<Connection>& connections, FileDescriptor socket, Delivery delivery);

  std::size_t max_bytes_;
  Listener listener_{0};
  std::list<Connection> outgoing_;
  std::list<Connection> incoming_;
};

}  // namespace lockstep

#pragma once

#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "core/file_descriptor.hpp"
#include "watch/contact.hpp"
#include "watch/courier.hpp"
#include "watch/message.hpp"

namespace lockstep {

/// Datagrams between the ranks' watchdogs. They go round MPI, whose own connections may be what is broken.
/// A rank drops any that lacks its token. To an address that does not echo them, they go by TCP too.
class Mesh {
 public:
  /// A job on one host listens on the loopback alone, and a job of one rank not at all. It takes the ports and the
  /// token of a `reserved` contact, which its peers already know.
  Mesh(int ranks, bool one_host, const std::optional<Contact>& reserved = {});

  const Contact& own_contact() const { return own_; }

  /// What to poll.
  void add_sources(std::vector<pollfd>& sources) const;

  // Any thread may call these two.
  void introduce(int rank, const Contact& contact);
  std::optional<Contact> contact_of(int rank) const;

  /// Never blocks. False if there is no address for that rank yet.
  bool send(int rank, const Message& message);
  std::optional<Message> receive();

 private:
  struct Endpoint {
    std::uint32_t address = 0;
    std::uint16_t port = 0;

    bool operator==(const Endpoint&) const = default;
  };
  struct Peer {
    std::optional<Contact> contact;
    Token token{};
    std::uint16_t tcp_port = 0;
    std::vector<Endpoint> endpoints;  ///< Each gets every message, so that one dead link does not silence a rank.
  };

  /// Whether UDP gets to an address and back.
  struct Route {
    double echoed_at = -std::numeric_limits<double>::infinity();
    std::optional<double> unechoed_since;
  };

  void send_datagram(const Endpoint& endpoint, const std::string& datagram) const;
  std::optional<Message> accept(std::string_view datagram, std::uint32_t address, bool came_by_tcp);

  FileDescriptor socket_;
  std::optional<Courier> courier_;
  Contact own_;
  mutable std::mutex mutex_;
  std::vector<Peer> peers_;
  std::map<std::uint32_t, Route> routes_;
};

/// Which of `peer`'s addresses a host writes to: those on a subnet that both are on, or else any that may be routed.
std::vector<std::uint32_t> addresses_to_reach(const HostInterfaces& peer, const HostInterfaces& own);

}  // namespace lockstep

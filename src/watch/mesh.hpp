#pragma once

#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "core/file_descriptor.hpp"
#include "watch/contact.hpp"
#include "watch/message.hpp"
#include "watch/tcp_fallback.hpp"

namespace lockstep {

/// For a job with no way to share a secret. Its ranks listen where its configuration says, and write nowhere else.
struct ListedPort {
  std::uint16_t port = 0;  ///< 0 for a rank that nobody writes to.
  std::uint64_t job = 0;   ///< Stands in for all tokens. It tells jobs apart, but anyone can work it out.
};

/// Datagrams between the ranks' watchdogs. They go round MPI, whose own connections may be what is broken.
/// A rank drops any that lacks its token. To an address that does not echo them, they go by TCP too.
class Mesh {
 public:
  /// A job on one host listens on the loopback alone, and a job of one rank not at all.
  Mesh(int ranks, bool one_host, std::optional<ListedPort> listed = {});

  /// Has the kernel say which ranks' ports are closed, for `is_refused_by`.
  void track_refusals();

  const Contact& own_contact() const { return own_; }

  /// What to poll.
  void add_sources(std::vector<pollfd>& sources) const;

  // Any thread may call these two.
  void introduce(int rank, const Contact& contact);
  std::optional<Contact> contact_of(int rank) const;

  /// Where a rank of a listed job listens.
  void list(int rank, std::uint32_t address, std::uint16_t port);

  /// Whether all of a rank's addresses have said, since it was last heard, that nothing listens at its port.
  bool is_refused_by(int rank) const;

  /// Never blocks. False if there is no address for that rank yet.
  bool send(int rank, const Message& message);
  std::optional<Message> receive();

 private:
  struct Endpoint {
    std::uint32_t address = 0;
    std::uint16_t port = 0;

    bool is_refused = false;

    bool operator==(const Endpoint& other) const { return address == other.address && port == other.port; }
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
  void read_refusals();
  std::optional<Message> accept(std::string_view datagram, std::uint32_t address, bool came_by_tcp);

  bool is_listed_;
  bool tracks_refusals_ = false;
  FileDescriptor socket_;
  std::optional<TcpFallback> tcp_fallback_;
  Contact own_;
  mutable std::mutex mutex_;
  std::vector<Peer> peers_;
  std::map<std::uint32_t, Route> routes_;
};

/// Which of `peer`'s addresses a host writes to: those on a subnet that both are on, or else any that may be routed.
std::vector<std::uint32_t> addresses_to_reach(const HostInterfaces& peer, const HostInterfaces& own);

}  // namespace lockstep

#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"

namespace lockstep {

/// A TCP socket that listens on all addresses, and never blocks.
struct Listener {
  /// 0 takes any port that is free.
  explicit Listener(std::uint16_t wanted_port)
      : socket(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(wanted_port)};
    auto* const any_address = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int on = 1;
    require_call(socket && setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                     bind(socket.get(), any_address, size) == 0 && listen(socket.get(), SOMAXCONN) == 0 &&
                     getsockname(socket.get(), any_address, &size) == 0,
                 "listen on a TCP port");
    port = ntohs(address.sin_port);
  }

  FileDescriptor socket;
  std::uint16_t port = 0;
};

}  // namespace lockstep

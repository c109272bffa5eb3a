#include "watch/script/local_socket.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <random>

#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr int kLocalFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

template <class Call>
FileDescriptor open_locally(const std::string& name, Call bind_or_connect) {
  FileDescriptor end(socket(AF_UNIX, SOCK_SEQPACKET | kLocalFlags, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t bytes =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return end && bind_or_connect(end.get(), reinterpret_cast<const sockaddr*>(&address),
                                static_cast<socklen_t>(bytes)) == 0
             ? std::move(end)
             : FileDescriptor();
}

ucred peer_of(const FileDescriptor& end) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  static_cast<void>(getsockopt(end.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size));  // A failure leaves it nobody.
  return peer;
}

FileDescriptor if_same_user(FileDescriptor end) {
  return end && peer_of(end).uid == geteuid() ? std::move(end) : FileDescriptor();
}

}  // namespace

LocalListener::LocalListener(std::string_view prefix)
    : name_(fmt::format("{}.{}.{:x}", prefix, getpid(), std::random_device()())), socket_(open_locally(name_, bind)) {
  require_call(socket_ && listen(socket_.get(), SOMAXCONN) == 0, "listen on a local socket");
}

FileDescriptor LocalListener::accept() const {
  return if_same_user(FileDescriptor(accept4(socket_.get(), nullptr, nullptr, kLocalFlags)));
}

FileDescriptor connect_locally(const std::string& name) { return if_same_user(open_locally(name, connect)); }

pid_t process_at(const FileDescriptor& socket) { return peer_of(socket).pid; }

// One that cannot be sent is replaced by the next, or its reader has gone.
void send_locally(const FileDescriptor& socket, std::string_view message) {
  static_cast<void>(send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL));
}

std::optional<std::string> receive_locally(const FileDescriptor& socket) {
  ssize_t size = recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
  // A peer that closes with messages unread gives one reset, after which its own can still be read.
  if (size < 0 && errno == ECONNRESET) size = recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
  if (size < 0) return errno == EAGAIN ? std::nullopt : std::optional<std::string>("");
  std::string message(size, '\0');
  return size == 0 || recv(socket.get(), message.data(), message.size(), 0) == size ? message : "";
}

}  // namespace lockstep

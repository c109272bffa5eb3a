#include "watch/tcp_fallback.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "core/clock.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxConnections = 128;    // Each way. A process may have only 1,024 descriptors.
constexpr double kSecondsForAConnection = 0.9;  // Less than TCP waits before it tries again.
constexpr int kStreamFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

}  // namespace

void TcpFallback::add(std::list<Connection>& connections, FileDescriptor socket, Delivery delivery) {
  if (connections.size() == kMaxConnections) connections.pop_front();
  connections.push_back({std::move(socket), std::move(delivery), now_seconds() + kSecondsForAConnection});
}

void TcpFallback::send(const sockaddr_in& address, std::string datagram) {
  FileDescriptor stream(socket(AF_INET, SOCK_STREAM | kStreamFlags, 0));
  if (!stream) return;
  if (connect(stream.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 && errno != EINPROGRESS)
    return;
  // Last words have no later turn, and a near host has often answered by now.
  if (::send(stream.get(), datagram.data(), datagram.size(), MSG_NOSIGNAL) < 0 && errno == EAGAIN) {
    add(outgoing_, std::move(stream), {std::move(datagram)});
  }
}

std::optional<TcpFallback::Delivery> TcpFallback::receive() {
  const double now = now_seconds();
  outgoing_.remove_if([&](const Connection& connection) {
    const std::string& datagram = connection.delivery.datagram;
    return ::send(connection.socket.get(), datagram.data(), datagram.size(), MSG_NOSIGNAL) >= 0 || errno != EAGAIN ||
           now > connection.deadline;
  });
  sockaddr_in source{};
  socklen_t size = sizeof source;
  if (FileDescriptor stream{
          accept4(listener_.socket.get(), reinterpret_cast<sockaddr*>(&source), &size, kStreamFlags)}) {
    add(incoming_, std::move(stream), {"", source.sin_addr});
  }
  for (auto connection = incoming_.begin(); connection != incoming_.end();) {
    std::string& datagram = connection->delivery.datagram;
    std::array<char, 4096> bytes;
    ssize_t count = 0;
    while (datagram.size() <= max_bytes_ && (count = read(connection->socket.get(), bytes.data(), bytes.size())) > 0) {
      datagram.append(bytes.data(), count);
    }
    if (count < 0 && errno == EAGAIN && now < connection->deadline) {
      ++connection;
      continue;
    }
    Delivery delivery = std::move(connection->delivery);
    connection = incoming_.erase(connection);
    if (count == 0) return delivery;
  }
  return {};
}

void TcpFallback::add_sources(std::vector<pollfd>& sources) const {
  sources.push_back({listener_.socket.get(), POLLIN});
  for (const Connection& connection : outgoing_) sources.push_back({connection.socket.get(), POLLOUT});
  for (const Connection& connection : incoming_) sources.push_back({connection.socket.get(), POLLIN});
}

}  // namespace lockstep

#pragma once

// Sockets between the processes of one user on one host. Their names are abstract, so they leave no file behind.
// None blocks, and each write arrives whole.

#include <optional>
#include <string>

#include "core/file_descriptor.hpp"

namespace lockstep {

/// What an agent answers to a script's state when a report may soon need its ledgers and threads.
inline constexpr std::string_view kDetailsWanted = "details";

class LocalListener {
 public:
  /// Its name is `prefix`, the process id and a random number, with dots between them.
  explicit LocalListener(std::string_view prefix);

  const std::string& name() const { return name_; }
  int descriptor() const { return socket_.get(); }

  /// Owns nothing if nobody waits, or if another user does.
  FileDescriptor accept() const;

 private:
  std::string name_;
  FileDescriptor socket_;
};

/// Owns nothing if that fails.
FileDescriptor connect_locally(const std::string& name);

/// The id of the process at the other end.
pid_t process_at(const FileDescriptor& socket);

void send_locally(const FileDescriptor& socket, std::string_view message);

/// Nothing if none has come, and empty once the other end has closed.
std::optional<std::string> receive_locally(const FileDescriptor& socket);

}  // namespace lockstep

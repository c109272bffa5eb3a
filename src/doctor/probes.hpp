#pragma once

#include <span>
#include <thread>

#include "core/file_descriptor.hpp"
#include "doctor/facts.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

/// Answers probes by TCP and UDP, on a thread of its own, for as long as it lives.
class ProbeResponder {
 public:
  /// Listens on `address`, which is 0 for all of the host's.
  explicit ProbeResponder(std::uint32_t address = 0);

  const ProbeContact& contact() const { return contact_; }

 private:
  void serve(const std::stop_token& stop) const;
  void answer(int socket) const;

  ProbeContact contact_;
  FileDescriptor listener_;
  FileDescriptor datagrams_;
  std::jthread thread_;
};

/// Tries all `probes` at once, and marks those that the right host answers within `seconds`.
void run_probes(std::span<Probe> probes, std::span<const SurveyedHost> hosts, double seconds, Monitor& monitor);

}  // namespace lockstep

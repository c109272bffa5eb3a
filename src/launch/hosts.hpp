#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/result.hpp"

namespace lockstep {

inline constexpr int kMaxRanks = 1 << 20;

struct HostSlots {
  std::string name;
  std::optional<int> slots;  ///< The most ranks that it runs.

  bool operator==(const HostSlots&) const = default;
};

/// Each host once, in the order of the ranks. With none, the job runs where it was started.
using HostList = std::vector<HostSlots>;

/// Where one attempt at a job runs.
struct Allocation {
  HostList hosts;  ///< Those that get ranks, with as many slots as they get.
  int ranks = 0;

  bool has(std::string_view host) const;
  /// The name under which a culprit's host is listed. There must be hosts.
  const std::string& host_of(const Culprit& culprit) const;

  bool operator==(const Allocation&) const = default;
};

/// "a:2,b"
HostList parse_hosts(std::string_view text);

/// A host on each line, as "a", "a:2" or "a slots=2". `file` is for messages.
HostList parse_hostfile(std::string_view text, std::string_view file);
HostList read_hostfile(const std::filesystem::path& path);

/// A host that states no slots counts as one.
int total_slots(const HostList& hosts);

/// The hosts that get ranks, with as many slots as they get. Stated slots fill first; the other hosts share the rest.
HostList place_ranks(const HostList& hosts, int ranks);

}  // namespace lockstep

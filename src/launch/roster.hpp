#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "launch/hosts.hpp"

namespace lockstep {

using HostNames = std::set<std::string>;

HostNames names_in(const Allocation& allocation);

/// What is known of each host that a job may use: whether it answers, and its cooldown after faults. It
/// has no clock of its own.
class Roster {
 public:
  struct Entry {
    std::string name;
    int slots = 1;
    bool is_needed = false;  ///< It gets no cooldown.
    bool is_listed = true;
    bool answers = true;
    int faults = 0;  ///< Since its record was last clear.
    double cooldown_until = 0;
    double changed_at = 0;  ///< Its latest fault, or its coming back.
    double next_probe_at = 0;
  };

  /// The job starts with `ranks` on these `hosts`. It grows to `max_ranks`, or without those to all slots.
  Roster(const HostList& hosts, int ranks, std::optional<int> max_ranks);

  const std::vector<Entry>& entries() const { return entries_; }
  /// Null for a host that it has forgotten.
  const Entry* find(const std::string& name) const;
  int max_ranks() const { return max_ranks_.value_or(kMaxRanks); }
  void limit_ranks(int ranks) { max_ranks_ = ranks; }

  /// Takes a new list. A host that it adds is used once it has answered. One that it drops is used only if the job
  /// cannot do without it.
  void relist(const HostList& hosts, double now);
  /// Forgets the hosts that are not listed, unless they are `running`.
  void forget_unlisted(const Allocation& running);
  /// Whether a host that was added has yet to be probed.
  bool awaits_answers() const;

  void mark_needed(const std::string& name);

  /// From its second fault on a host gets a cooldown, twice as long each time. Five calm minutes clear its record.
  void blame(const std::string& name, double now);
  /// For a host that answers and yet cannot take part. It gets a cooldown at once, and is not recalled.
  void exclude(const std::string& name, double now);

  /// The hosts that are not `running`, and whose turn it is to be probed.
  std::vector<std::string> due_for_probe(const HostList& running, double now) const;
  void record_probe(const std::string& name, bool answers, double now);

  /// The ranks on hosts that answer and have no cooldown. If that is under `min_ranks`, the others are recalled,
  /// and then unlisted ones.
  Allocation allocate(int min_ranks, double now) const;
  /// Ends the rest of the hosts that were recalled for it.
  void start(const Allocation& allocation, double now);

 private:
  Entry* find_entry(const std::string& name);
  void index_entries();

  std::vector<Entry> entries_;  ///< In the order of the ranks. With none, the job runs where it was started.
  std::unordered_map<std::string, std::size_t> places_;
  std::optional<int> max_ranks_;
  int default_slots_ = 1;
};

}  // namespace lockstep

#include "launch/roster.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {
namespace {

constexpr double kFirstCooldownSeconds = 10;
constexpr double kMaxCooldownSeconds = 600;
constexpr double kCalmSeconds = 300;

void add_fault(Roster::Entry& host, int min_faults, double now) {
  if (now - std::max(host.changed_at, host.cooldown_until) >= kCalmSeconds) host.faults = 0;
  host.faults = std::max(host.faults + 1, min_faults);
  host.changed_at = now;
  if (host.faults > 1 && !host.is_needed)
    host.cooldown_until = now + std::min(std::ldexp(kFirstCooldownSeconds, host.faults - 2), kMaxCooldownSeconds);
}

}  // namespace

HostNames names_in(const Allocation& allocation) {
  HostNames names;
  for (const HostSlots& host : allocation.hosts) names.insert(host.name);
  return names;
}

Roster::Roster(const HostList& hosts, int ranks, std::optional<int> max_ranks) : max_ranks_(max_ranks) {
  // A host that states no slots keeps its first share, and is not handed the ranks of one that is lost.
  HostList with_slots = hosts;
  for (auto listed = with_slots.begin(); const HostSlots& placed : place_ranks(hosts, ranks)) {
    while (listed->name != placed.name) ++listed;
    if (!listed->slots) default_slots_ = std::max(default_slots_, *(listed->slots = placed.slots));
  }
  relist(with_slots, 0);
  for (Entry& host : entries_) host.answers = true;
  if (hosts.empty()) max_ranks_ = ranks;
}

const Roster::Entry* Roster::find(const std::string& name) const {
  const auto place = places_.find(name);
  return place == places_.end() ? nullptr : &entries_[place->second];
}

Roster::Entry* Roster::find_entry(const std::string& name) { return const_cast<Entry*>(find(name)); }

void Roster::relist(const HostList& hosts, double now) {
  std::vector<Entry> entries;
  for (const HostSlots& host : hosts) {
    const Entry* const known = find(host.name);
    Entry& entry = entries.emplace_back(
        known != nullptr ? *known
                         : Entry{.name = host.name, .slots = default_slots_, .answers = false, .changed_at = now});
    entry.slots = host.slots.value_or(entry.slots);
    entry.is_listed = true;
  }
  const std::vector<Entry> earlier = std::exchange(entries_, std::move(entries));
  index_entries();
  for (const Entry& host : earlier) {
    if (!places_.contains(host.name)) entries_.emplace_back(host).is_listed = false;
  }
  index_entries();
}

void Roster::forget_unlisted(const Allocation& running) {
  if (std::erase_if(entries_, [&](const Entry& host) { return !host.is_listed && !running.has(host.name); }) > 0)
    index_entries();
}

bool Roster::awaits_answers() const {
  return std::ranges::any_of(entries_, [](const Entry& host) {
    return host.is_listed && host.slots > 0 && !host.answers && host.next_probe_at == 0;
  });
}

void Roster::index_entries() {
  places_.clear();
  for (std::size_t place = 0; place < entries_.size(); ++place) places_[entries_[place].name] = place;
}

void Roster::mark_needed(const std::string& name) {
  if (Entry* const host = find_entry(name)) host->is_needed = true;
}

void Roster::blame(const std::string& name, double now) {
  if (Entry* const host = find_entry(name)) add_fault(*host, 1, now);
}

void Roster::exclude(const std::string& name, double now) {
  Entry* const host = find_entry(name);
  if (host == nullptr) return;
  add_fault(*host, 2, now);
  host->answers = false;
  host->next_probe_at = host->cooldown_until;
}

std::vector<std::string> Roster::due_for_probe(const HostList& running, double now) const {
  std::vector<bool> is_running(entries_.size());
  for (const HostSlots& host : running) {
    if (const auto place = places_.find(host.name); place != places_.end()) is_running[place->second] = true;
  }
  std::vector<std::string> names;
  for (std::size_t place = 0; place < entries_.size(); ++place) {
    const Entry& host = entries_[place];
    if (host.slots > 0 && !is_running[place] && now >= host.next_probe_at) names.push_back(host.name);
  }
  return names;
}

// A host that has been as it is for long is asked less often.
void Roster::record_probe(const std::string& name, bool answers, double now) {
  const double max_seconds_between = answers ? 600 : 60;
  Entry* const host = find_entry(name);
  if (host == nullptr || (answers && now < host->next_probe_at)) return;  // It may have been excluded meanwhile.
  if (std::exchange(host->answers, answers) != answers) {
    if (!answers) add_fault(*host, 1, now);
    host->changed_at = now;
  }
  host->next_probe_at = now + std::clamp((now - host->changed_at) / 10, 1.0, max_seconds_between);
}

Allocation Roster::allocate(int min_ranks, double now) const {
  if (entries_.empty()) return {{}, max_ranks()};
  const auto is_in_reserve = [&](const Entry& host) { return host.cooldown_until > now || !host.is_listed; };
  std::vector<const Entry*> reserve;
  int slots = 0;
  for (const Entry& host : entries_) {
    if (host.answers && is_in_reserve(host)) reserve.push_back(&host);
    if (host.answers && !is_in_reserve(host)) slots = std::min(slots + host.slots, kMaxRanks);
  }
  std::ranges::stable_sort(reserve, std::greater(),
                           [](const Entry* host) { return std::pair(!host->is_listed, host->cooldown_until); });
  for (; slots < std::min(min_ranks, max_ranks()) && !reserve.empty(); reserve.pop_back())
    slots += reserve.back()->slots;

  Allocation allocation;
  for (const Entry& host : entries_) {
    if (!host.answers || (is_in_reserve(host) && std::ranges::count(reserve, &host) > 0)) continue;
    const int ranks = std::min(host.slots, max_ranks() - allocation.ranks);
    if (ranks > 0) allocation.hosts.push_back({host.name, ranks});
    allocation.ranks += ranks;
  }
  return allocation;
}

void Roster::start(const Allocation& allocation, double now) {
  if (std::ranges::none_of(entries_, [&](const Entry& host) { return host.cooldown_until > now; })) return;
  for (const HostSlots& placed : allocation.hosts) {
    if (Entry* const host = find_entry(placed.name)) host->cooldown_until = std::min(host->cooldown_until, now);
  }
}

}  // namespace lockstep
